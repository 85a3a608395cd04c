"""Scratches and pits of known size, and how well each level of labelling measures them."""

import tempfile
from pathlib import Path

import cv2
import numpy as np

from dht.core.geometry import Box, MaskFile
from dht.core.options import Options
from dht.core.sample import Annotation, Dataset, Sample
from dht.data.synthetic import surface

SIDE, SHORTEST, LONGEST = 384, 10, 300
LEVELS = "masks", "boxes", "labels", "good"
GOOD, TAUGHT, TESTED = 80, 30, 100  # images; the last two of each defect
LIMITS = 20, 40, 80, 160  # pixels
FINE = 4  # flaws are drawn this many times as fine


def flawed(kind, rng):
    """An image, its flaw's mask and the flaw's length. Scratches bend by up to a half turn."""
    length = SHORTEST * (LONGEST / SHORTEST) ** rng.random()
    drawn = np.zeros((FINE * SIDE, FINE * SIDE), np.uint8)
    if kind == "pit":
        centre = rng.uniform(length / 2 + 8, SIDE - length / 2 - 8, 2)
        cv2.circle(drawn, (FINE * centre).astype(int).tolist(), round(FINE * length / 2), 255, -1)
    else:
        width, bend = rng.uniform(1.5, 3), rng.uniform(-np.pi, np.pi) * min(1, length / 60)
        steps = np.exp(1j * (rng.uniform(0, np.pi) + np.linspace(0, bend, 100)))
        course = np.r_[0, steps.cumsum()] * (length - width) / 100
        points = np.stack([course.real, course.imag], 1)
        points += rng.uniform(8 - points.min(0), SIDE - 8 - points.max(0))
        cv2.polylines(drawn, [(FINE * points).astype(np.int32)], False, 255, round(FINE * width))
    flaw = cv2.resize(drawn, (SIDE, SIDE), interpolation=cv2.INTER_AREA) / 255
    depth = rng.uniform(50, 100) * (-1 if kind == "pit" else 1)
    image = surface("good", rng, (SIDE, SIDE)) + depth * cv2.GaussianBlur(flaw, (0, 0), 0.6)
    return image.clip(0, 255).astype(np.uint8), flaw > 0.5, length


def trained(level, folder):
    from dht.training import pipeline

    rng, samples = np.random.default_rng(0), []
    for number, kind in enumerate(
        ["good"] * GOOD + ["scratch", "pit"] * TAUGHT * (level != "good")
    ):
        path, shapes = folder / f"{number}.png", {}
        if kind == "good":
            image = surface("good", rng, (SIDE, SIDE))
        else:
            image, mask, _ = flawed(kind, rng)
            cv2.imwrite(mask_path := folder / f"{number}-mask.png", mask * np.uint8(255))
            x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
            shapes = {"masks": MaskFile(mask_path), "boxes": Box(x, y, x + width, y + height)}
        cv2.imwrite(path, image)
        drawn = (Annotation(kind, shapes[level]),) if level in shapes else ()
        samples.append(Sample(path, kind, annotations=drawn))
    return pipeline.run(Dataset(samples, "generated"), Options()).model


def measured(model, seed=1):
    rng = np.random.default_rng(seed)
    images, _, lengths = zip(*(flawed(k, rng) for k in ["scratch", "pit"] * TESTED), strict=True)
    found = [max((r["length"] for r in p.regions), default=0) for p in model.predict(images)]
    truth, passed = np.array(lengths), []
    for limit in LIMITS:
        classes = {name: {"max_length": limit} for name in model.manifest.region_labels}
        results = model.with_limits(tolerances={"classes": classes}).predict(images)
        passed.append([result.decision == "pass" for result in results])
    share, passed = truth / np.array(LIMITS)[:, None], np.array(passed)
    return {
        "within": (np.abs(found - truth) <= np.maximum(3, 0.1 * truth)).tolist(),
        "over": passed[share >= 1.25].tolist(),
        "just_over": passed[(share > 1) & (share < 1.25)].tolist(),
        "under": passed[share <= 0.75].tolist(),
    }


def run(level):
    with tempfile.TemporaryDirectory() as folder:
        return measured(trained(level, Path(folder)))
