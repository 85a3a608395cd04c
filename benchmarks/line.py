"""The service under load on loopback, the hot folder, and an export under a bare client.

python -m benchmarks.line [REQUESTS] [--quick] [--model FILE]

The default model is the one from the `neu` run of benchmarks.accuracy.
"""

import argparse
import asyncio
import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

import dht
from benchmarks import jobs, suite
from benchmarks.commands import linked
from benchmarks.timing import DHT, command
from dht.runtime.engines import onnxruntime

TURN, TURNS = 50, 8  # one client's images in a turn; the API and the service take turns
FULL, QUICK = (2000, 50_000), (1000, 3000)  # images for each rate, and requests in the long run


class Client:
    """Bare HTTP, since the clients share the cores with the service."""

    async def open(self, port):
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def post(self, body, kind="image/bmp"):
        head = f"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}\r\n"
        self.writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        head = await asyncio.wait_for(self.reader.readuntil(b"\r\n\r\n"), 60)
        length = int(re.search(rb"content-length: (\d+)", head)[1])
        return int(head[9:12]), json.loads(await self.reader.readexactly(length))


async def load(port, images, numbers, answers, malformed=False):
    async def client():
        connection = await Client().open(port)
        for number in numbers:
            body, kind = images[number % len(images)], "image/bmp"
            if malformed and number % 20 == 0:
                bad = (
                    (body[:999], kind),
                    (b"", kind),
                    (body[:999], "multipart/form-data; boundary=x"),
                )
                body, kind = bad[number % 3]
            status, answer = await connection.post(body, kind)
            answers[status, answer.get("model")] += 1

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(16)))
    return time.perf_counter() - start


async def one_client(path, port, images):
    model, client, ours, served = dht.load(path), await Client().open(port), [], []
    for turn in range(TURN * TURNS):
        start, image = time.perf_counter(), images[turn % len(images)]
        if turn // TURN % 2:
            await client.post(image)
            served.append(time.perf_counter() - start)
        else:
            model.predict([image])
            ours.append(time.perf_counter() - start)
    return 1000 * np.median(ours), 1000 * np.median(served)


def resident(process):
    return (
        int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
        // 1024
    )


async def service(work, model, paths, folder, count, requests):
    images = [path.read_bytes() for path in paths]
    offline = (count - 1) / (
        command("predict", model, folder, "--json")[0] - command("predict", model, paths[0])[0]
    )
    served, log = shutil.copy(model, work / "served.dht"), work / "log.sqlite"
    server = subprocess.Popen(
        [DHT, "serve", served, "--port", "0", "--log", log], stderr=subprocess.PIPE
    )
    try:
        port = int(re.search(rb":(\d+)/", server.stderr.readline())[1])
        ours, over_http = await one_client(model, port, images)
        yield (
            "One client",
            f"{over_http:.2f} ms, which is {over_http - ours:.2f} ms over the Python API",
        )
        rate = count / await load(port, images, iter(range(count)), Counter())
        yield (
            "16 clients",
            f"{rate:.0f} images/s, {rate / offline:.0%} of `dht predict`'s {offline:.0f} "
            "(less its start-up)",
        )
        answers, memory, before = Counter(), [], count + TURN * TURNS // 2
        for fifth in range(5):
            if fifth == 1:
                dht.load(model).with_limits(max_novelty=1.1).save(served)
            await load(port, images, iter(range(requests // 5)), answers, malformed=True)
            memory.append(resident(server))
    finally:
        server.terminate()
        server.wait()
    statuses = Counter()
    for (status, _), times in answers.items():
        statuses[status] += times
    with closing(sqlite3.connect(log)) as db:
        logged = db.execute("SELECT COUNT(*) FROM inspections").fetchone()[0] - before
    yield (
        f"{requests:,} requests, 5% malformed, with a reload",
        f"answers by status: {dict(sorted(statuses.items()))}; "
        f"from {len({m for _, m in answers} - {None})} models; "
        f"{logged:,} logged; MB after each fifth: {memory}",
    )


def hot_folder(work, model, folder, count):
    out = work / "results.jsonl"
    watcher = subprocess.Popen([DHT, "watch", model, folder, "--out", out], stderr=subprocess.PIPE)
    try:
        watcher.stderr.readline()  # it has started
        start = time.perf_counter()
        while out.read_bytes().count(b"\n") < count:
            if watcher.poll() is not None or time.perf_counter() - start > 300:
                raise SystemExit("`dht watch` did not finish.")
            time.sleep(0.1)
        rate = count / (time.perf_counter() - start)
    finally:
        watcher.terminate()
        watcher.wait()
    return f"`dht watch`, {count:,} files waiting", f"{rate:.0f} images/s (less its start-up)"


def bare_client(work, model, paths):
    command("export", model, "--out", work / "m.onnx", "--samples", paths[0])
    session = onnxruntime().InferenceSession(work / "m.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    images = np.stack([np.asarray(Image.open(path).convert("L")) for path in paths])[..., None]
    ours, same = [result.label for result in dht.load(model).stream(paths)], []
    for size in (1, 3, 8):
        batches = (
            session.run(["probabilities"], {"image": images[i : i + size]})[0]
            for i in range(0, len(images), size)
        )
        theirs = [classes[index] for batch in batches for index in batch.argmax(1)]
        same.append(
            f"{sum(map(str.__eq__, ours, theirs, strict=True))} of {len(ours)} at batch {size}"
        )
    return "The export under ONNX Runtime and Pillow", f"the product's label for {', '.join(same)}"


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("requests", nargs="?", type=int, help="in the long run")
    parser.add_argument("--quick", action="store_true", help="fewer images: about a minute")
    parser.add_argument("--model", type=Path, default=jobs.RUNS / "neu.fast.dht", help="for NEU")
    options = parser.parse_args()
    model, (count, requests) = options.model, QUICK if options.quick else FULL
    paths = [sample.path for sample in suite.sides(suite.load("neu"))[1]]
    paths = paths[::5] if options.quick else paths
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        folder = linked(work / "images", paths, count)
        measured = service(work, model, paths, folder, count, options.requests or requests)
        rows = [row async for row in measured]
        rows += [hot_folder(work, model, folder, count), bare_client(work, model, paths)]
    jobs.publish("deployment.md", "results", jobs.table(["Measure", "Result"], rows))


if __name__ == "__main__":
    asyncio.run(main())
