"""Whether training in the app disturbs the line that the same app runs.

python -m benchmarks.workbench_line [--rate 20] [--quiet-seconds 10]

Parts are posted at a steady rate, each on time whether or not the last has been answered: first
with the app idle, then through a whole training on 480 new images and the release of its model.
A time counts from the moment that the part was due. Every part must be answered and logged once.
"""

import argparse
import sqlite3
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import cv2
import httpx
import numpy as np

from benchmarks.workbench import running
from dht.app.workbench.workbench import LOG
from dht.data.synthetic import KINDS, surface, write_surfaces


class Camera:
    def __init__(self, url, rate):
        rng = np.random.default_rng(9)
        kinds = ["good"] * 17 + list(KINDS[1:])
        self.images = [cv2.imencode(".png", surface(kind, rng))[1].tobytes() for kind in kinds]
        self.client = httpx.Client(base_url=url, timeout=10, trust_env=False)
        self.rate, self.phase, self.sent, self.stop = rate, None, [], threading.Event()

    def send(self, number, due):
        """Milliseconds, or None for a request that failed."""
        with suppress(httpx.HTTPError):
            image = self.images[number % len(self.images)]
            answer = self.client.post("v1/predict", params={"part": number}, content=image)
            if answer.raise_for_status().json()["decision"] != "error":
                return 1000 * (time.perf_counter() - due)
        return None

    def run(self):
        start = time.perf_counter()
        with ThreadPoolExecutor(128) as pool:
            for number in count():
                due = start + number / self.rate
                if self.stop.wait(max(0, due - time.perf_counter())):
                    return
                self.sent.append((self.phase, pool.submit(self.send, number, due)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=20)
    parser.add_argument("--quiet-seconds", type=float, default=10)
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_surfaces((folder := Path(scratch, "parts")) / "first", 12, seed=0)
        with running(folder, cache=Path(scratch, "cache")) as app:
            release = {"note": "benchmark", "force": True}
            app.post("releases", model=(first := app.train()["model"]), replaces=None, **release)
            write_surfaces(folder / "second", 120, seed=1)
            camera = Camera(app.url, asked.rate)
            camera.phase = "idle"
            (thread := threading.Thread(target=camera.run)).start()
            try:
                time.sleep(asked.quiet_seconds)
                camera.phase = "grouping and training"
                app.post("rescan")
                job = app.train()
                camera.phase = "releasing"
                app.post("releases", model=job["model"], replaces=first, **release)
                time.sleep(2)
            finally:
                camera.stop.set()
                thread.join()
        with closing(sqlite3.connect(folder / LOG)) as log:
            logged = sorted(int(part) for (part,) in log.execute("SELECT part FROM inspections"))

    print(f"{asked.rate:g} parts a second. Training took {job['seconds']} s.\n")
    print("| The app is | Parts | Failed | Median, ms | 99th percentile | Longest |")
    print("| --- |" + " ---: |" * 5)
    failed = 0
    for phase in dict.fromkeys(phase for phase, _ in camera.sent):
        times = [sent.result() for each, sent in camera.sent if each == phase]
        taken, failed = [t for t in times if t is not None], failed + times.count(None)
        figures = " | ".join(f"{t:.0f}" for t in np.percentile(taken, (50, 99, 100)))
        print(f"| {phase} | {len(times):,} | {times.count(None)} | {figures} |")
    is_whole = logged == list(range(len(camera.sent)))
    print(f"\nThe log holds {'each part once' if is_whole else 'OTHER PARTS than were sent'}.")
    raise SystemExit(bool(failed) or not is_whole)


if __name__ == "__main__":
    main()
