"""One image from pixels to decision through `model.predict`, beside ResNet-18 on the same input.

python -m benchmarks.latency
"""

import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

import dht
from benchmarks import commands, jobs, suite
from benchmarks.speed import PRECISIONS, graph
from benchmarks.timing import in_turns, ratio
from dht.core.options import Options
from dht.core.sample import Dataset, Sample
from dht.data.decode import decode
from dht.runtime.engines import compile_graph

SIDES = {"neu": 224, "dagm8": 512, "ksdd": 800, "12 MP": 3464}  # about what training chooses
LEARNT, TIMED = 70, 8  # images of each class. More to learn from would not change the time


def samples(case, folder):
    if case != "12 MP":
        return suite.sides(suite.load(case))
    paths = commands.generated(folder, (3000, 4000), 14).rglob("*.jpg")
    made = [Sample(path, path.parent.name) for path in sorted(paths, key=lambda p: int(p.stem))]
    return made[:10], made[10:]


def first(count, found):
    labels = sorted({sample.label for sample in found})
    return [s for label in labels for s in [s for s in found if s.label == label][:count]]


def trained(case, train):
    from dht.training import pipeline

    if not (path := jobs.RUNS / f"{case}.latency.dht").exists():
        jobs.RUNS.mkdir(parents=True, exist_ok=True)
        pipeline.run(Dataset(first(LEARNT, train), case), Options(size=SIDES[case])).model.save(
            path
        )
    return path


def resnet(canvas, engine):
    """At its fastest precision, whether or not that would keep its decisions."""
    precision = PRECISIONS[-1] if engine == "auto" else "f32"
    network = graph("resnet18", canvas.height, canvas.width)
    run = compile_graph(network, "latency", engine, precision=precision)

    def label(pixels):
        x = cv2.cvtColor(cv2.resize(pixels, canvas.size), cv2.COLOR_GRAY2RGB)
        return run(x[None] / np.float32(255))[0].argmax()

    return label


def rows(case, folder):
    train, test = samples(case, folder)
    path, setups = trained(case, train), [("auto", 0)]
    for engine, pause in setups + [("auto", 0.1), ("onnxruntime", 0)] * (case == "neu"):
        model = dht.load(path, engine)
        canvas = model.manifest.preprocessing
        contestants = {"dht": model.predict, "peer": resnet(canvas, engine)}
        for kind in ("good", "defective"):
            some = [s for s in first(TIMED, test) if (s.label == "good") == (kind == "good")]
            if not (images := [decode(sample.path) for sample in some]):
                continue
            calls = {
                name: partial(lambda call, feed: call(next(feed)), call, cycle(images))
                for name, call in contestants.items()
            }
            times = in_turns(calls, 3 if case == "12 MP" else 9, 0.6, pause)
            note = ", after a pause" * bool(pause) + ", ONNX Runtime" * (engine != "auto")
            medians = (f"{np.median(each):,.1f}" for each in times.values())
            faster = ratio(times["peer"], times["dht"])
            yield [f"`{case}`, {kind}{note}", "{}x{}".format(*canvas.size), *medians, faster]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        table = [row for case in SIDES for row in rows(case, Path(work))]
    header = ["One image", "Input", "`model.predict`, ms", "ResNet-18, ms", "Faster than ResNet-18"]
    jobs.publish("speed.md", "latency", jobs.table(header, table))
