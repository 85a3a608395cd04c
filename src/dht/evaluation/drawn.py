"""The defects that a data set marks in an image, measured as found ones are."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dht.core.geometry import Box, MaskFile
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


def drawn_in(sample: Sample, height: int, width: int, manifest: Manifest) -> Iterator[Drawn]:
    """Each piece of a mask file is a defect of its own. A box may hold a defect as long as its
    diagonal, and as large as itself."""
    for annotation in sample.annotations:
        known = match(annotation.label, [*manifest.labels, *manifest.drawn_as])
        if not annotation.shape or (
            known == manifest.good if known else is_good_name(annotation.label)
        ):
            continue
        if not (whole := draw(annotation, height, width)).any():
            continue
        parts = [(window := bounds(whole), whole[window])]
        if isinstance(annotation.shape, MaskFile):
            parts = list(pieces(whole, bridge=True))
        for window, mask in parts:
            size = size_of(Placed(np.ascontiguousarray(mask), (window[1].start, window[0].start)))
            region = region_of(known or annotation.label, 1, size, manifest.mm_per_px)
            yield Drawn(region, window, mask, isinstance(annotation.shape, Box))
