"""Runs each measurement in a process of its own, once: a finished one is read back from disk."""

import json
import multiprocessing
import os
import re
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

RUNS = Path(os.environ.get("DHT_RUNS", Path(__file__).parent / "runs"))
DOCS = Path(__file__).parents[1] / "docs"


def _measured(job: Callable[..., dict], args: tuple) -> dict:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as os.environ["DHT_CACHE"]:  # nothing is cached yet
        result = job(*args)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "gigabytes": usage.ru_maxrss / 2**20,
    } | result


def stored(name: str) -> dict | None:
    path = RUNS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def isolated(job: Callable[..., dict], *args: object) -> dict:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measured, job, args).result()


def run(name: str, job: Callable[..., dict], *args: object) -> dict:
    if (result := stored(name)) is None:
        result = isolated(job, *args)
        RUNS.mkdir(parents=True, exist_ok=True)
        (RUNS / f"{name}.json").write_text(json.dumps(result))
    return result


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(page: str, marker: str, text: str) -> None:
    """Prints `text`, and puts it between the page's two `<!-- marker -->` lines."""
    print(text)
    path, fence = DOCS / page, f"<!-- {marker} -->"
    pattern = re.compile(f"{fence}.*?{fence}", re.DOTALL)
    path.write_text(pattern.sub(lambda _: f"{fence}\n{text}\n{fence}", path.read_text()))
