import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dht.core.errors import ImageError
from dht.core.geometry import Roi
from dht.data.preprocess import MAX_TILE, Preprocessing
from dht.runtime import tiling


def plan(height, width, **more):
    return Preprocessing(
        **{"depth": "uint8", "channels": 1, "low": 0, "high": 255} | more,
        height=height,
        width=width,
    )


@given(st.integers(1, 70), st.integers(1, 70))
def test_tiles_cover_every_pixel_and_stitch_back(rows, cols):
    preprocessing = plan(32 * rows, 32 * cols)
    numbers = np.arange(rows * cols, dtype=np.int16).reshape(rows, cols, 1)
    tiles = [tile[0] for tile in tiling.cut(numbers.repeat(32, 0).repeat(32, 1), preprocessing)]
    assert {tile.shape for tile in tiles} == {preprocessing.tile_shape}
    assert max(preprocessing.tile_shape) <= 32 * MAX_TILE
    stitched = tiling.stitch((tile[::32, ::32] for tile in tiles), preprocessing)
    np.testing.assert_array_equal(stitched, numbers)


@given(st.integers(1, 300))
def test_a_kept_cell_has_neighbours_in_its_tile(cols):
    for (_, place), (_, kept), (_, goes) in plan(32, 32 * cols).tiles():
        assert kept.start > 0 or goes.start == 0
        assert kept.stop < place.stop - place.start or goes.stop == cols


@given(st.integers(0, 299), st.integers(0, 499))
def test_no_pixel_is_skipped_or_cropped(y, x):
    pixels = np.zeros((300, 500, 1), np.uint8)
    pixels[y, x] = 255
    assert plan(64, 96, oversample=(4, 4)).canvas(pixels).max() > 0


def test_the_scale_is_the_models_and_not_the_images():
    preprocessing = plan(32, 32, depth="uint16", low=2000, high=2064)
    levels = [
        preprocessing.canvas(np.full((20, 20, 1), v, np.uint16)).mean() for v in (2016, 2024, 65535)
    ]
    assert levels == pytest.approx([0.25, 0.375, 2])


def test_a_region_is_all_that_is_seen():
    preprocessing = plan(32, 32, region=Roi(x=10, y=20, width=40, height=30))
    pixels = np.zeros((60, 60, 1), np.uint8)
    pixels[20:50, 10:50] = 255
    assert preprocessing.canvas(pixels).min() == pytest.approx(1)
    with pytest.raises(ImageError, match="too small"):
        preprocessing.canvas(pixels[:40])
