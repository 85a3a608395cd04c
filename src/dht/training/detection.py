"""The detection curve: which synthetic flaws the model of good parts finds in held-out images."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import cycle, product, tee

import numpy as np
import torch

from dht.core.parallel import ordered_map
from dht.core.presets import PATCH
from dht.core.records import DetectionCurve, FlawTrial
from dht.data.decode import decode
from dht.data.flaws import implant_for_testing, places
from dht.data.preprocess import Preprocessing
from dht.data.survey import Picture
from dht.models.extractor import unpack
from dht.models.heads.anomaly import image_score
from dht.training.fit import Fit

SIZES = (4, 8, 16, 32, 64)  # canvas pixels
CONTRASTS = (0.08, 0.16, 0.32)  # of the intensity range
TRIALS = 10  # flaws of each size and contrast
APART, AT_MOST = 192, 50  # an image takes a flaw for each square of this side, up to this many
Flaw = tuple[int, float]  # its size in the image's pixels, and its contrast
Zone = tuple[slice, slice]  # of the anomaly map


def _blocks(preprocessing: Preprocessing) -> tuple[int, int]:
    return max(1, preprocessing.height // APART), max(1, preprocessing.width // APART)


def _zone(centre: float, size: int, pixels: int, patches: int) -> slice:
    at, reach = int(centre / pixels * patches), 1 + round(size / 2 / pixels * patches)
    return slice(max(0, at - reach), at + reach + 1)


def _flawed(
    picture: Picture, flaws: Sequence[Flaw], preprocessing: Preprocessing, seed: int
) -> tuple[np.ndarray, list[Zone]]:
    """The canvas with each flaw in a block of its own, and where each lies."""
    pixels, rng = decode(picture.sample.path).copy(), np.random.default_rng(seed)
    area, (down, across) = preprocessing.area(*pixels.shape[:2]), _blocks(preprocessing)
    height, width, zones = area.height // down, area.width // across, []
    for (size, contrast), number in zip(flaws, rng.permutation(down * across), strict=False):
        top, left = number // across * height, number % across * width
        block = pixels[area.y + top :, area.x + left :][:height, :width]
        margin = min(size // 2 + 2, (min(height, width) - 1) // 2)
        y, x = places(block[margin : height - margin, margin : width - margin], 1, rng)[0] + margin
        depth = contrast * (preprocessing.high - preprocessing.low)
        implant_for_testing(block, y, x, size, depth, rng)
        rows = _zone(top + y, size, area.height, preprocessing.height // PATCH)
        zones.append((rows, _zone(left + x, size, area.width, preprocessing.width // PATCH)))
    return preprocessing.canvas(pixels), zones


def detection_curve(fit: Fit) -> DetectionCurve | None:
    """A flaw is caught if the anomaly score about it passes 1, in an image that scored under it."""
    if not fit.anomaly:
        return None
    labelled, preprocessing, anomaly = fit.labelled, fit.features.preprocessing, fit.anomaly
    is_clean = labelled.is_good & ~labelled.is_copy & (anomaly.anomalies.score < 1).numpy()
    rows: list[int] = np.flatnonzero(is_clean).tolist()
    first = preprocessing.area(labelled.pictures[rows[0]].height, labelled.pictures[rows[0]].width)
    if min(first.height, first.width) < PATCH:
        return None
    zoom = math.sqrt(first.height * first.width / (preprocessing.height * preprocessing.width))
    shortest = min(preprocessing.height, preprocessing.width)
    sizes = sorted({max(2, round(size * zoom)) for size in SIZES if size <= shortest / 2})
    kinds = list(product(sizes, CONTRASTS))
    flaws, each = kinds * TRIALS, min(AT_MOST, math.prod(_blocks(preprocessing)))
    jobs = [(row, at) for row, at in zip(cycle(rows), range(0, len(flaws), each))]

    def implanted(job: tuple[int, int]) -> tuple[np.ndarray, list[Zone]]:
        row, at = job
        return _flawed(labelled.pictures[row], flaws[at : at + each], preprocessing, at)

    caught, (canvases, made) = Counter[Flaw](), tee(ordered_map(implanted, jobs))
    grids = fit.features.describe(canvas for canvas, _ in canvases)
    for grid, (row, at), (_, zones) in zip(grids, jobs, made, strict=True):
        patches = unpack(torch.from_numpy(grid)[None], fit.features.cell_dim)[1]
        found = anomaly.models[anomaly.unseen_by[row]](patches).map[0]
        pairs = zip(flaws[at:], zones, strict=False)
        caught.update(flaw for flaw, zone in pairs if image_score(found[zone][None]) > 1)
    return DetectionCurve(
        trials=[
            FlawTrial(size_px=size, contrast=contrast, images=TRIALS, caught=caught[size, contrast])
            for size, contrast in kinds
        ]
    )
