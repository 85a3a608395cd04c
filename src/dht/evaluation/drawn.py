"""The defects that a data set marks in an image, measured as found ones are."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dht.core.geometry import Box, MaskFile, Polygon
from dht.core.regions import Region
from dht.core.sample import Sample
from dht.data.names import is_good_name, match
from dht.data.outlines import draw
from dht.runtime.manifest import Manifest
from dht.runtime.regions.blobs import Window, bounds, pieces
from dht.runtime.regions.measure import Placed, region_of, size_of


class Drawn(NamedTuple):
    region: Region
    window: Window
    mask: np.ndarray  # in that window
    is_box: bool


def shows_all(sample: Sample, drawn: Sequence[Region], manifest: Manifest) -> bool:
    """Whether every class that the image is said to hold is drawn. A label alone has no size,
    and nor has a point."""
    shapes = (each.shape for each in sample.annotations if not _is_good(each.label, manifest))
    if any(isinstance(shape, Polygon) and len(shape.points) == 1 for shape in shapes):
        return False
    labels = [region["label"] for region in drawn]
    said = {sample.label, *(each.label for each in sample.annotations)}
    return bool(drawn) and all(match(n, labels) or _is_good(n, manifest) for n in said)


def _is_good(label: str, manifest: Manifest) -> bool:
    known = match(label, [*manifest.labels, *manifest.drawn_as])
    return known == manifest.good if known else is_good_name(label)


def drawn_in(sample: Sample, height: int, width: int, manifest: Manifest) -> Iterator[Drawn]:
    """Within the region of interest. Each piece of a mask file is a defect of its own."""
    for annotation in sample.annotations:
        if not annotation.shape or _is_good(annotation.label, manifest):
            continue
        whole, seen = (
            np.zeros((height, width), bool),
            manifest.preprocessing.area(height, width).slices,
        )
        whole[seen] = draw(annotation, height, width)[seen]
        if not whole.any():
            continue
        parts = [(window := bounds(whole), whole[window])]
        if isinstance(annotation.shape, MaskFile):
            parts = list(pieces(whole, bridge=True))
        for window, mask in parts:
            size = size_of(Placed(np.ascontiguousarray(mask), (window[1].start, window[0].start)))
            region = region_of(
                match(annotation.label, manifest.region_labels) or annotation.label,
                1,
                size,
                manifest.mm_per_px,
            )
            yield Drawn(region, window, mask, isinstance(annotation.shape, Box))
