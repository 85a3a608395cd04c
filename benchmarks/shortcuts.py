"""What lower precision and a smaller input gain, and what they change.

python -m benchmarks.shortcuts      # needs the runs of benchmarks.accuracy
"""

from functools import partial

import cv2
import numpy as np
import onnx

import dht
from benchmarks import decisions, jobs, suite
from benchmarks.timing import in_turns, ratio
from dht.core.parallel import ordered_map
from dht.data.decode import decode
from dht.export.int8 import quantized
from dht.runtime.model import Model
from dht.runtime.model_file import BACKBONE, ModelFile

CASES = ("neu", "xsdd", "dagm1", "elpv")
SIDES = (224, 160, 128)


def disturbed(images):
    """Blurred, dimmed and flattened by degrees, so that results cross the thresholds."""
    for index, image in enumerate(images):
        amount = np.random.default_rng(index).random()
        yield (
            cv2.GaussianBlur(image, (0, 0), 0.2 + 2 * amount).reshape(image.shape),
            (image * (1 - 0.7 * amount)).astype(np.uint8),
            (image + 0.9 * amount * (image.mean() - image)).astype(np.uint8),
        )[index % 3]


def precisions(case):
    model, (train, test) = dht.load(jobs.RUNS / f"{case}.fast.dht"), suite.sides(suite.load(case))
    tiles = [model.manifest.preprocessing.canvas(decode(s.path))[None] for s in train[::20]]
    graph = quantized(onnx.load_model_from_string(model.file.members[BACKBONE]), tiles)
    int8 = Model(ModelFile(model.file.members | {BACKBONE: graph.SerializeToString()}), "openvino")
    default = "guarded bf16" if model.manifest.settings.bfloat16_drift else "f32"
    ways = {
        "f32": partial(model.score, precision="f32"),
        f"the default: {default}": model.score,
        "bf16, unguarded": partial(model.score, precision="bf16"),
        "INT8, unguarded": int8.score,
    }
    images = [decode(sample.path) for sample in test]

    def results(score, some):
        return list(ordered_map(lambda pixels: score(pixels, None, "throughput"), some, 4))

    timed = images[:: len(images) // 40]
    times = in_turns({name: partial(results, score, timed) for name, score in ways.items()}, 3, 0.1)
    images += disturbed(images[:])
    plain = results(ways.pop("f32"), images)
    for name, score in ways.items():
        pairs = list(zip(plain, results(score, images), strict=True))
        changed = sum((a.decision, a.label) != (b.decision, b.label) for a, b in pairs)
        gap = max(abs(a.confidence - b.probabilities[a.label]) for a, b in pairs)
        speed = ratio(times["f32"], times[name])
        yield [f"`{case}`", name, speed, f"{changed} of {len(pairs):,}", f"{gap:.3f}"]


def smaller_inputs():
    train, test = suite.sides(suite.load("neu"))
    models = {side: decisions.trained(train, size=side).model for side in SIDES}
    pixels = [decode(test[0].path)]
    times = in_turns({side: partial(model.predict, pixels) for side, model in models.items()})
    for side, model in models.items():
        results = model.stream(sample.path for sample in test)
        right = np.mean([r.label == s.label for r, s in zip(results, test, strict=True)])
        withheld = jobs.run(f"neu.withheld.{side}", decisions.withheld_classes, side)["unknown"]
        speed = f"{np.median(times[side]):.2f}", ratio(times[SIDES[0]], times[side])
        yield [str(side), *speed, f"{right:.1%}", f"{np.mean([*withheld.values()]):.1%}"]


if __name__ == "__main__":
    header = ["Case", "Precision", "Faster than f32", "Labels or decisions changed"]
    rows = [row for case in CASES for row in precisions(case)]
    jobs.publish(
        "speed.md", "precision", jobs.table([*header, "Largest change in confidence"], rows)
    )
    header = ["`--size`", "ms", "Faster than 224", "Accuracy", "A withheld class goes to review"]
    jobs.publish("speed.md", "smaller", jobs.table(header, list(smaller_inputs())))
