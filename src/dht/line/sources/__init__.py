"""Where images come from."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol


class Source(Protocol):
    def run(self, stop: threading.Event) -> None:
        """Hands images to an inspector until `stop` is set. Raises if it cannot go on."""


def run_together(jobs: Sequence[Callable[[threading.Event], None]], stop: threading.Event) -> None:
    """Each on a thread. When one ends, all do, and its error is raised."""
    with ThreadPoolExecutor(len(jobs), "source") as pool:
        runs = [pool.submit(job, stop) for job in jobs]
        try:
            for run in runs:
                run.add_done_callback(lambda _: stop.set())
            while not stop.wait(0.2):  # on Windows, Ctrl-C does not end a wait
                pass
        finally:
            stop.set()
    for run in runs:
        run.result()
