"""Runs the backbone over a canvas a tile at a time, so that its memory does not grow."""

from collections.abc import Iterable, Iterator

import numpy as np

from dht.core.presets import CELL
from dht.data.preprocess import Preprocessing


def cut(canvas: np.ndarray, preprocessing: Preprocessing) -> Iterator[np.ndarray]:
    """Each tile as a batch of one."""
    for (rows, cols), _, _ in preprocessing.tiles():
        tile = canvas[rows.start * CELL : rows.stop * CELL, cols.start * CELL : cols.stop * CELL]
        yield np.ascontiguousarray(tile[None])


def stitch(described: Iterable[np.ndarray], preprocessing: Preprocessing) -> np.ndarray:
    """The tiles' (rows, columns, features) maps as one."""
    whole = None
    for (_, kept, place), cells in zip(preprocessing.tiles(), described, strict=True):
        if cells.shape[:2] == preprocessing.grid:
            return cells
        if whole is None:
            whole = np.empty((*preprocessing.grid, cells.shape[2]), cells.dtype)
        whole[place] = cells[kept]
    assert whole is not None
    return whole
