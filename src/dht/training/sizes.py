"""Chooses what the network sees: the intensity range from the images, the size by validation."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dht.core import progress
from dht.core.errors import DHTError
from dht.core.geometry import Roi
from dht.core.presets import CELL
from dht.core.records import SizeTried
from dht.data.outlines import draw
from dht.data.preprocess import DEPTH_WORDS, Preprocessing, Sizes
from dht.data.survey import Picture
from dht.runtime.regions.blobs import bounds
from dht.runtime.regions.measure import Placed, size_of
from dht.training.drawings import shapes_of
from dht.training.estimators.anomaly import can_fit
from dht.training.fit import Fit
from dht.training.labelled import Labelled

BASE = 224  # the side of the square that the weights were trained on
LEAST_DEFECT = 3  # canvas pixels across the smallest defect
DRAWN_WIDTH, MEASURED = 5, 200  # canvas pixels across thin drawn defects; images to measure
SEARCH_IMAGES = 2000
NEGLIGIBLE = 0.005  # in log loss
PLENTY = 100  # parts in every class, from which a clean validation is trusted
ENLARGED_PIXELS = {"fast": 400e6, "balanced": 800e6, "best": 2000e6}  # in all the images
GOOD_PARTS_SIDE, MOST_SHRUNK = 384, 2.5  # without defects to choose by: a side, and a factor
FEW_DEFECTS = 16  # parts, below which they do not choose the size unless the choice is clear
UNSEEN = 0.25  # a balanced error at which the defects may not be visible yet
MAX_ENLARGED = 672  # the side beyond which no image is enlarged


def sizes_of(pictures: Sequence[Picture]) -> Sizes:
    height, width = np.array([(picture.height, picture.width) for picture in pictures]).T
    low_high = [
        (values.min().item(), values.max().item()) for values in (height, width, width / height)
    ]
    return Sizes(height=low_high[0], width=low_high[1], aspect=low_high[2])


def intensity_range(pictures: Sequence[Picture]) -> tuple[float, float]:
    """Black to white for ordinary 8-bit images; otherwise the band that the images use.

    Its ends are rounded, so that a few more images seldom change it and cached features still fit.
    """
    spare = len(pictures) // 100
    low = sorted(picture.low for picture in pictures)[spare]
    high = sorted(picture.high for picture in pictures)[-1 - spare]
    depth = pictures[0].depth
    if depth == "uint8" and high - low >= 96:
        return 0.0, 255.0
    least = (1e-5 * max(abs(low), abs(high)) or 1.0) if depth == "float32" else 64
    widen = max(0, least - (high - low)) / 2
    low, high = low - widen, high + widen
    step = 2.0 ** math.floor(math.log2((high - low) / 4))
    return math.floor(low / step) * step, math.ceil(high / step) * step


class Canvases:
    """The canvases that suit a set of images, each named by the side of a square of its area."""

    def __init__(self, pictures: Sequence[Picture], region: Roi | None) -> None:
        common, _ = Counter(picture.depth for picture in pictures).most_common(1)[0]
        for picture in pictures:
            if picture.depth != common:
                raise DHTError(
                    f"{picture.sample.path} is {DEPTH_WORDS[picture.depth]}, but most images are "
                    f"{DEPTH_WORDS[common]}. Save them all alike."
                )
            if region and not region.fits(picture.height, picture.width):
                raise DHTError(
                    f"{picture.sample.path} is too small to hold --roi. Mend one or the other."
                )
        shapes = np.array([((region or p).height, (region or p).width) for p in pictures])
        self.largest, self.aspect = shapes.max(0), float(np.median(shapes[:, 1] / shapes[:, 0]))
        self.native = float(np.sqrt(np.quantile(shapes.prod(1), 0.8, method="higher")))
        low, high = intensity_range(pictures)
        channels = max(picture.channels for picture in pictures)
        self.fixed: dict[str, Any] = {"depth": common, "channels": channels, "region": region}
        self.fixed |= {"low": low, "high": high}

    def of_shape(self, height: float, width: float) -> Preprocessing:
        shape = [max(1, math.ceil(side / CELL - 0.2)) * CELL for side in (height, width)]
        down, across = (
            math.ceil(most / side / 1.4) for most, side in zip(self.largest, shape, strict=True)
        )
        return Preprocessing(
            height=shape[0], width=shape[1], oversample=(down, across), **self.fixed
        )

    def of_side(self, side: float) -> Preprocessing:
        return self.of_shape(side / math.sqrt(self.aspect), side * math.sqrt(self.aspect))

    def floor(self, min_defect_px: float | None) -> float:
        return self.native * min(1, LEAST_DEFECT / min_defect_px) if min_defect_px else 0

    def for_good_parts(self, min_defect_px: float | None) -> float:
        """Good parts cannot show what shrinking would lose, so it is limited."""
        side = max(min(self.native, GOOD_PARTS_SIDE), self.native / MOST_SHRUNK)
        return max(side, self.ladder(self.floor(min_defect_px), 1, "fast")[0])

    def for_drawings(self, labelled: Labelled, min_defect_px: float | None) -> float | None:
        """Where enough are drawn, they show how thin defects are, and no size need be tried."""
        widths, defective = [], np.flatnonzero(~labelled.is_good)
        drawn = [p for p in labelled.take(defective).pictures if shapes_of(p, labelled)]
        if len(drawn) < len(defective) / 2:
            return None
        for picture in drawn[:MEASURED]:
            masks = (
                draw(a, picture.height, picture.width) for _, a in shapes_of(picture, labelled)
            )
            widths += [size_of(Placed(mask[bounds(mask)])).width for mask in masks if mask.any()]
        if not widths:
            return None
        thin = min(float(np.quantile(widths, 0.05)), min_defect_px or math.inf)
        return max(self.for_good_parts(min_defect_px), self.native * min(1, DRAWN_WIDTH / thin))

    def ladder(self, floor: float, images: int, effort: str) -> list[float]:
        """From the base size up to the images' own, and beyond it where that is cheap."""
        sides = [max(floor, min(BASE, max(2 * self.native, 96)))]
        while sides[-1] < self.native:
            sides.append(self.native if sides[-1] * 2.6 > self.native else sides[-1] * 2)
        most = min(MAX_ENLARGED, 2 * self.native, math.sqrt(ENLARGED_PIXELS[effort] / images))
        enlarged = min(most, 1.6 * sides[-1])
        if enlarged > 1.25 * sides[-1]:
            sides.append(enlarged)
        if not floor and len(sides) > 2 and sides[-2] < 1.6 * sides[0] and sides[-2] == self.native:
            del sides[0]  # too near the next to tell anything
        return sides


def _is_clean(fit: Fit) -> bool:
    return fit.error <= 0.005 and fit.loss <= 0.02


def _is_preferred(larger: Fit, smaller: Fit, *, is_enlarged: bool, has_few: bool) -> bool:
    """The images' own size has the benefit of the doubt: a smaller one may lose a defect that
    validation did not hold, and a larger one costs time."""
    advantage, noise = larger.validation.advantage(larger.logits, smaller.logits)
    if has_few:
        return advantage > 2 * noise + NEGLIGIBLE and larger.error <= smaller.error
    if is_enlarged:
        return advantage > NEGLIGIBLE and larger.error <= smaller.error
    return advantage > -2 * noise - NEGLIGIBLE


def choose_size(
    fit_at: Callable[[Preprocessing, Labelled], Fit],
    canvases: Canvases,
    labelled: Labelled,
    *,
    effort: str,
    min_defect_px: float | None,
    has_time: Callable[[], bool],
) -> tuple[Fit, list[SizeTried]]:
    """Climbs the ladder until validation is clean, and returns the best fit and what was tried.

    A size that fails says nothing about the next, at which a small defect may first be visible.
    A clean result at less than the images' own size is trusted only with plenty of parts, or
    when the next size is clean too. With few defects the model of good parts does most of the
    work, so the ladder starts at its size, unless the user has said how small defects are.
    """
    some = labelled.take(labelled.at_most(SEARCH_IMAGES))
    floor, defects = canvases.floor(min_defect_px), labelled.parts[~labelled.is_good]
    if has_few := not min_defect_px and can_fit(labelled) and len(np.unique(defects)) < FEW_DEFECTS:
        floor = canvases.for_good_parts(None)
    ladder = canvases.ladder(floor, len(labelled.pictures), effort)
    if not labelled.can_validate:
        ladder = [floor if has_few else max(floor, ladder[0], min(canvases.native, MAX_ENLARGED))]
    has_plenty = labelled.parts_per_class.min() >= PLENTY
    fits: list[Fit] = []
    best = None
    for side in ladder:
        fit = fit_at(canvases.of_side(side), some)
        fits.append(fit)
        shape = fit.features.preprocessing
        if labelled.can_validate:
            progress.note(
                f"At {shape.width}x{shape.height}: {1 - fit.error:.1%} balanced accuracy."
            )
        if best is None or _is_preferred(
            fit, best, is_enlarged=side > canvases.native, has_few=has_few
        ):
            best = fit
        is_trusted = (
            has_plenty or side >= canvases.native or (len(fits) > 1 and _is_clean(fits[-2]))
        )
        is_enough = has_few and (
            side >= canvases.native or (fit is not best and best.error < UNSEEN)
        )
        if (_is_clean(fit) and (is_trusted or has_few)) or is_enough or not has_time():
            break
    assert best is not None
    return best, [
        SizeTried(
            height=fit.features.preprocessing.height,
            width=fit.features.preprocessing.width,
            balanced_accuracy=1 - fit.error,
            loss=fit.loss,
        )
        for fit in fits
    ]
