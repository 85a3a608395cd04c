"""Whole commands, on small and large inputs: time and peak memory. Needs GNU time.

python -m benchmarks.commands [neu] [sizes] [export] [large] [busy] [--no-peer]
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import dht
from benchmarks import accuracy, jobs, suite
from benchmarks.timing import command, in_turns
from dht.core.parallel import ordered_map
from dht.data.decode import decode
from dht.data.synthetic import surface
from dht.runtime.model_file import BACKBONE

SIZES = {(128, 128): 10_000, (512, 512): 300, (1620, 1620): 30, (256, 4096): 100, (3000, 4000): 20}
HEADERS = {
    "sizes": [
        *("Image", "`train`, 10", "`predict`, 1", "`predict`, 10", "`explain`, 10"),
        *("`evaluate --report`, 10", "`predict`, many", "Python, ms; after a pause"),
    ],
    "busy": ["`train`", "Alone", "Beside one busy process", "Ratio"],
}


def row(name, *words, repeats=1, cold=False):
    seconds, gigabytes = np.median([command(*words, cold=cold) for _ in range(repeats)], 0)
    return [name, f"{seconds:.2f}", f"{gigabytes:.2f}"]


def linked(folder, paths, count):
    folder.mkdir()
    for index in range(count):
        path = paths[index % len(paths)]
        (folder / f"{index}{path.suffix}").symlink_to(path.resolve())
    return folder


def generated(folder, shape, count):
    """Good parts and parts with a pit of a few pixels, as JPEG."""

    def write(index):
        kind, rng = ("good", "pit")[index % 2], np.random.default_rng(index)
        (folder / kind).mkdir(parents=True, exist_ok=True)
        if shape[0] > 1000:  # a mosaic, which is quicker to make
            image = np.tile(surface("good", rng, (500, 500)), (6, 8))[: shape[0], : shape[1]].copy()
            if kind == "pit":
                cv2.circle(image, rng.integers(10, min(shape) - 10, 2).tolist(), 3, 60, -1)
        else:
            image = surface(kind, rng, shape)
        cv2.imwrite(os.fspath(folder / kind / f"{index}.jpg"), image)

    list(ordered_map(write, range(count)))
    return folder


def engine_seconds(model, count):
    loaded = dht.load(model)
    backbone = loaded.engine(
        BACKBONE, "throughput", "bf16" if loaded.manifest.settings.bfloat16_drift else "f32"
    )
    tile = np.zeros((1, *loaded.manifest.preprocessing.tile_shape), np.float32)
    start = time.perf_counter()
    for _ in ordered_map(backbone, [tile] * count, 4):
        pass
    return time.perf_counter() - start


def neu(work):
    train, test = suite.sides(suite.load("neu"))
    for name, samples in (("train", train), ("test", test)):
        with (work / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(
                [("image", "label"), *((s.path.resolve(), s.label) for s in samples)]
            )
    model, paths = work / "neu.dht", [sample.path for sample in test]
    yield row("`--help`", "--help", repeats=5)
    yield row("`demo`", "demo", "--out", work / "demo", cold=True)
    yield row(
        "`train`, 1,259 images, empty cache",
        "train",
        work / "train.csv",
        "--out",
        model,
        cold=True,
        repeats=3,
    )
    if "--no-peer" not in sys.argv:
        peer = jobs.isolated(accuracy.peer, "neu", "resnet18.tuned.224", (224, 224))
        right = np.mean(np.equal(peer["truth"], peer["labels"]))
        name = f"fine-tuning ResNet-18 on them, to {right:.1%} on the test rows"
        yield [name, f"{peer['seconds']:.2f}", f"{peer['gigabytes']:.2f}"]
    yield row("`predict`, one image, first run", "predict", model, paths[0], cold=True)
    yield row("`predict`, one image, later runs", "predict", model, paths[0], repeats=5)
    for count in (10, 1000, 10_000):
        folder = linked(work / str(count), paths, count)
        yield row(
            f"`predict`, {count:,} images",
            "predict",
            model,
            folder,
            "--json",
            repeats=1 if count > 1000 else 3,
        )
    yield [
        "the backbone alone in the engine, 10,000 times (from 2,500)",
        f"{4 * engine_seconds(model, 2500):.2f}",
        "",
    ]
    yield row(
        "`predict --heatmaps`, 1,000 images",
        "predict",
        model,
        work / "1000",
        "--heatmaps",
        work / "heat",
        repeats=3,
    )
    yield row(
        "`evaluate --report`, 541 images",
        "evaluate",
        model,
        work / "test.csv",
        "--report",
        work / "r.html",
    )
    yield row(
        "`audit`, 1,259 images", "audit", work / "train.csv", "--report", work / "r.html", cold=True
    )
    yield row("`export`", "export", model, "--out", work / "m.onnx")
    yield row("`info`", "info", model)


def sizes(work):
    """At each image's own resolution, which is the worst case. 1620x1620 is ten times 512x512."""
    for shape, many in SIZES.items():
        name, model = "{1}x{0}".format(*shape), work / "model.dht"
        data, side = generated(work / name, shape, 10), round(np.prod(shape) ** 0.5)
        paths = sorted(data.rglob("*.jpg"))
        commands = (
            ("train", data, "--out", model, "--size", side),
            ("predict", model, paths[0]),  # compiles
            ("predict", model, paths[0]),
            ("predict", model, data),
            ("explain", model, data, "--out", work / f"heat{name}"),
            ("evaluate", model, data, "--report", work / "report.html"),
            ("predict", model, linked(work / f"many{name}", paths, many)),
        )
        cells = ["{:.1f} s<br>{:.1f} GB".format(*command(*words)) for words in commands]
        call = {"": partial(dht.load(model).predict, [decode(paths[0])])}
        api = (np.median(in_turns(call, 3, 0.5, pause)[""]) for pause in (0, 0.1))
        yield [
            name,
            cells[0],
            *cells[2:-1],
            f"{many:,}: {cells[-1]}",
            "{:.1f}; {:.1f}".format(*api),
        ]


def export(work):
    data, model = generated(work / "parts", (3000, 4000), 10), work / "model.dht"
    command("train", data, "--out", model, "--size", 3464)
    yield row("`export`, 4000x3000", "export", model, "--out", work / "model.onnx")


def busy(work):
    data = generated(work / "parts", (256, 256), 120)
    words = "train", data, "--out", work / "model.dht"
    alone, _ = command(*words, cold=True)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            beside, _ = command(*words, cold=True)
        finally:
            neighbour.kill()
    yield ["120 images of 256x256", f"{alone:.1f} s", f"{beside:.1f} s", f"{beside / alone:.2f}x"]


def large(work):
    for shape, count in (((200, 200), 20_000), ((3000, 4000), 200)):
        data, model = generated(work / str(count), shape, count), work / "large.dht"
        name, *figures = row(
            "`train`, {:,} images of {}x{}".format(count, *shape[::-1]),
            "train",
            data,
            "--out",
            model,
            cold=True,
        )
        manifest = dht.load(model).manifest
        canvas, score = manifest.preprocessing, manifest.metrics["validation"]["balanced_accuracy"]
        yield [
            f"{name} (it chose {canvas.width}x{canvas.height}, and validated at {score:.1%})",
            *figures,
        ]


if __name__ == "__main__":
    wanted = {*sys.argv[1:]} - {"--no-peer"}
    for section in (neu, sizes, export, large, busy):
        if not wanted or section.__name__ in wanted:
            with tempfile.TemporaryDirectory() as work:
                header = HEADERS.get(section.__name__, ["Command", "Seconds", "Peak GB"])
                table = jobs.table(header, list(section(Path(work))))
            jobs.publish("speed.md", section.__name__, table)
