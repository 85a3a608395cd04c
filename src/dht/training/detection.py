"""The detection curve: which synthetic flaws the model of good parts finds in held-out images."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import cycle, islice, product, tee

import numpy as np
import torch

from dht.core.presets import PATCH
from dht.core.records import DetectionCurve, FlawTrial
from dht.data.decode import decode
from dht.data.flaws import implant_for_testing, places
from dht.models.extractor import unpack
from dht.models.heads.anomaly import image_score
from dht.training.fit import Fit

SIZES = (4, 8, 16, 32, 64)  # canvas pixels
CONTRASTS = (0.08, 0.16, 0.32)  # of the intensity range
TRIALS = 10
APART = 192  # canvas pixels a side for each flaw, so that a large image tests several at once
Flaw = tuple[int, float]  # its size in the image's pixels, and its contrast
Zone = tuple[slice, slice]  # of the anomaly map


def detection_curve(fit: Fit) -> DetectionCurve | None:
    """A flaw is caught if the anomaly score about it passes 1, in an image that scored under it."""
    if not fit.anomaly:
        return None
    labelled, preprocessing, anomaly = fit.labelled, fit.features.preprocessing, fit.anomaly
    is_clean = labelled.is_good & ~labelled.is_copy & (anomaly.anomalies.score < 1).numpy()
    if not len(rows := np.flatnonzero(is_clean)[:TRIALS]):
        return None
    first = preprocessing.area(labelled.pictures[rows[0]].height, labelled.pictures[rows[0]].width)
    zoom = math.sqrt(first.height * first.width / (preprocessing.height * preprocessing.width))
    shortest = min(preprocessing.height, preprocessing.width)
    sizes = sorted({max(2, round(size * zoom)) for size in SIZES if size <= shortest / 2})
    flaws, rng = list(product(sizes, CONTRASTS)), np.random.default_rng(0)
    down, across = (max(1, side // APART) for side in (preprocessing.height, preprocessing.width))

    def trials() -> Iterator[tuple[np.ndarray, int, list[tuple[Flaw, Zone]]]]:
        for row in islice(cycle(rows), TRIALS):
            pixels, order = decode(labelled.pictures[row].sample.path), rng.permutation(len(flaws))
            area = preprocessing.area(*pixels.shape[:2])
            for start in range(0, len(flaws), down * across):
                flawed, made = pixels.copy(), []
                inside = flawed[area.y :, area.x :][: area.height, : area.width]
                for number, block in zip(
                    order[start:], rng.permutation(down * across), strict=False
                ):
                    size, contrast = flaws[number]
                    top, left = (
                        block // across * area.height // down,
                        block % across * area.width // across,
                    )
                    part = inside[top:, left:][: area.height // down, : area.width // across]
                    margin = min(size // 2 + 2, (min(part.shape[:2]) - 1) // 2)
                    y, x = places(part[margin:-margin, margin:-margin], 1, rng)[0] + margin
                    depth = contrast * (preprocessing.high - preprocessing.low)
                    implant_for_testing(part, y, x, size, depth, rng)
                    made.append(
                        (
                            (size, contrast),
                            zone_of((top + y) / area.height, (left + x) / area.width, size),
                        )
                    )
                yield preprocessing.canvas(flawed), row, made

    def zone_of(y: float, x: float, size: int) -> Zone:
        reach = 1 + round(size / zoom / 2 / PATCH)
        row, col = int(y * preprocessing.height / PATCH), int(x * preprocessing.width / PATCH)
        return slice(max(0, row - reach), row + reach + 1), slice(
            max(0, col - reach), col + reach + 1
        )

    caught, (canvases, records) = Counter[Flaw](), tee(trials())
    grids = fit.features.describe(canvas for canvas, _, _ in canvases)
    for grid, (_, row, made) in zip(grids, records, strict=True):
        patches = unpack(torch.from_numpy(grid)[None], fit.features.cell_dim)[1]
        found = anomaly.models[anomaly.unseen_by[row]](patches).map[0]
        caught.update(flaw for flaw, zone in made if image_score(found[zone][None]) > 1)
    return DetectionCurve(
        trials=[
            FlawTrial(size_px=size, contrast=contrast, images=TRIALS, caught=caught[size, contrast])
            for size, contrast in flaws
        ]
    )
