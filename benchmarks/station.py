"""Trigger to result, on pylon's emulated camera, with libmodbus as the PLC and mbpoll looking on.

python -m benchmarks.station [TRIGGERS] [--rate 20] [--model FILE --images DIR] [--publish]

The default model is from the `dagm1-good` run of benchmarks.anomalies, on its 512x512 images.
A tenth as many triggers follow for each of: a dead webhook, a slow one, and busy pages.
"""

import argparse
import http.client
import json
import multiprocessing
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from PIL import Image

import dht
from benchmarks import jobs, suite
from benchmarks import station_rig as rig
from dht.data.decode import decode
from dht.line.cameras.camera import Camera
from dht.line.cameras.replay import images_in
from dht.line.station.file import read_station

IMAGES, WARM_UP = 101, 20
PAGES = "summary queue history history/yield shift history/{}/picture".split()
STATION = """
[products.plate]
number = 1
model = '{model}'
[cameras.top]
driver = "pylon"
device = "0815-0000"
pixel_format = "Mono8"
[cameras.top.features]
Width = {width}
Height = {height}
TestImageSelector = "Off"
ImageFileMode = "On"
ImageFilename = '{images}'
ExposureTimeAbs = 100
[plc]
protocol = "modbus"
port = {port}
deadline_ms = 1000
[web]
port = {web}
[log]
path = "{name}.sqlite"
keep_mb = 100
"""


def timed(call, count, rate):
    seconds = []
    for number in rig.paced(count, rate):
        started = rig.now()
        call(number - 1)
        seconds.append(rig.now() - started)
    return np.array(seconds)


def own_times(model, paths, count, rate):
    """Pixels to result in the Python API, with the line's pauses between."""
    loaded, pixels = dht.load(model), [decode(path) for path in paths]
    loaded.predict_one(pixels[0])
    return timed(lambda at: loaded.predict_one(pixels[at % len(pixels)]), count, rate)


def camera_times(path, rate):
    camera = Camera("top", read_station(path).cameras["top"])
    with camera.running():
        while camera.trouble:
            time.sleep(0.1)
        return timed(lambda _: camera.request(rig.now(), 1).wait(), 100, rate)


def slow_receiver(port):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            time.sleep(2)
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


def browser(port, served):
    """Asks for the pages' data and pictures without a pause, as no person could."""
    connection, number = http.client.HTTPConnection("127.0.0.1", port), 1
    while True:
        for route in PAGES:
            connection.request("GET", f"/v1/{route.format(number)}")
            body = (answer := connection.getresponse()).read()
            if answer.status != 200 and "{}" not in route:
                raise SystemExit(f"{route} gave {answer.status}")
            if route == "summary":
                kept = [
                    each["key"] for each in json.loads(body)["recent"] if each["decision"] != "pass"
                ]
                number = kept[0] if kept else number
            served.value += answer.status == 200


@contextmanager
def beside(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    try:
        yield
        assert process.is_alive(), f"{function.__name__} failed"
    finally:
        process.kill()


def drive(plc, run, count, rate):
    results, memory = [], []
    for part in rig.paced(WARM_UP + count, rate):
        results.append(plc.inspect(part, 1))
        if part > WARM_UP and (part - WARM_UP) % max(1, count // 10) == 0:
            memory.append(rig.megabytes(run))
    return results, memory


def seconds_of(results):
    return np.array([each.seconds for each in results[WARM_UP:] if each])


def audit(results, log, expected, witnessed):
    logged = rig.rows(log, "SELECT part, result FROM inspections")
    counts, by_part = Counter(part for part, _ in logged), dict(logged)
    own = once = same = 0
    gap = 0.0
    for part, result in enumerate(results, 1):
        theirs, ours = (
            expected[(part - 1) % len(expected)],
            json.loads(by_part.get(str(part), "{}")),
        )
        own += bool(result and result.part == result.last == part)
        once += counts[str(part)] == 1
        if result and result.decision == ours.get("decision") == theirs["decision"]:
            same += ours["label"] == theirs["label"]
            gap = max(gap, abs(ours["confidence"] - theirs["confidence"]))
    decisions = dict(Counter(each.decision for each in results if each))
    yield (
        f"Parts, with {WARM_UP} to warm up",
        f"{len(results):,}: {own:,} answered under their own number, {once:,} logged exactly once "
        f"({len(logged):,} rows), {same:,} with `dht predict`'s decision and label (confidence "
        f"within {gap:.1g}); {decisions}",
    )
    blocks = re.findall(r"\[104\]:" + r"\s+(\d+)[^:]*:" * 3 + r"\s+(\d+)", witnessed)
    seen = {(int(a) << 16 | int(b), rig.DECISIONS[int(d)]) for a, b, done, d in blocks if int(done)}
    wrong = sum(results[part - 1].decision != decision for part, decision in seen)
    yield (
        "mbpoll, reading meanwhile",
        f"{len(blocks):,} reads, {len(seen):,} results, {wrong} unlike the PLC's",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("triggers", nargs="?", type=int, default=20_000)
    parser.add_argument("--rate", type=float, default=20, help="triggers a second")
    parser.add_argument("--model", type=Path, default=jobs.RUNS / "dagm1-good.dht.dht")
    parser.add_argument("--images", type=Path, help="a folder of grey images of one size")
    parser.add_argument("--publish", action="store_true", help="write the table into the docs")
    options = parser.parse_args()
    rig.isolate()
    os.environ["PYLON_CAMEMU"] = "1"
    count, rate, model = options.triggers, options.rate, options.model.resolve()
    if options.images:
        sources = images_in(options.images)
    else:
        sources = [sample.path for sample in suite.sides(suite.load("dagm1"))[1]]
    with tempfile.TemporaryDirectory() as name:
        work, port, web, hook = Path(name), rig.free_port(), rig.free_port(), rig.free_port()
        (images := work / "images").mkdir()
        for at, source in enumerate(sources[:: max(1, len(sources) // IMAGES)][:IMAGES]):
            (image := Image.open(source).convert("L")).save(images / f"{at:03}.tiff")
        predicted = subprocess.check_output([*rig.DHT, "predict", model, images, "--json"])
        expected = [json.loads(line) for line in predicted.splitlines()]

        def write(name, more=""):
            size = {"width": image.width, "height": image.height}
            text = STATION.format(model=model, images=images, port=port, web=web, name=name, **size)
            (path := work / f"{name}.toml").write_text(text + more)
            return path

        share, path = max(IMAGES, count // 10), write("plain")
        own = own_times(model, images_in(images), share, rate)
        camera = camera_times(path, rate)
        witness = "mbpoll", "-0", "-p", port, "-r", 104, "-c", 10, "-l", 23, "127.0.0.1"
        with (
            (work / "mbpoll.txt").open("w") as seen,
            rig.station(path, port) as (run, plc),
            rig.running(*witness, stdout=seen),
        ):
            started = rig.now()
            results, memory = drive(plc, run, count, rate)
            kept = len(results) / (rig.now() - started)
        ours, witnessed = seconds_of(results), (work / "mbpoll.txt").read_text()
        p99 = 1000 * np.percentile(ours, 99)
        found = [
            *audit(results, work / "plain.sqlite", expected, witnessed),
            (
                f"Triggers a second, of {rate:g} asked",
                f"{kept:.2f}, with {image.width}x{image.height} images; "
                f"{(ours > 1 / rate).sum()} parts took over a cycle",
            ),
            ("The model's own time", rig.spread(own)),
            ("Trigger to result", rig.spread(ours)),
            ("The emulated camera's share", rig.spread(camera)),
            (
                "Over the model's own time, at the 99th percentile",
                f"{p99 - 1000 * np.percentile(own, 99):.1f} ms",
            ),
            ("MB after each tenth", str(memory)),
        ]
        for case in ("A dead webhook", "A webhook that takes 2 s", "Three busy browsers"):
            more = f"[outputs]\nwebhook = 'http://127.0.0.1:{hook}'\n" * ("webhook" in case)
            served = multiprocessing.get_context("spawn").Value("i")
            with (
                rig.station(write(f"case{len(found)}", more), port) as (run, plc),
                ExitStack() as stack,
            ):
                if "takes" in case:
                    stack.enter_context(beside(slow_receiver, hook))
                for _ in range(3 * ("browsers" in case)):
                    stack.enter_context(beside(browser, web, served))
                time.sleep(3)  # for those to start
                served.value = 0
                results, _ = drive(plc, run, share, rate)
                pages = f"; {served.value:,} requests answered" * ("browsers" in case)
            errors = sum(not each or each.decision == "error" for each in results)
            found.append(
                (
                    f"{case}, {share:,} parts",
                    f"{rig.spread(seconds_of(results))}; {errors} errors{pages}",
                )
            )
    rig.publish(options, "timing", found)


if __name__ == "__main__":
    main()
