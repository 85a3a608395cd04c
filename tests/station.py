"""A line in miniature, on the small stored model, which knows `good` and `stain`."""

import shutil
from contextlib import closing
from functools import cache

import numpy as np
import pytest
from helpers import FIXTURES, encoded
from PIL import Image

from dht.line.inspector import Capture, Inspector
from dht.line.product import Product
from dht.runtime import engines
from dht.store.log import Log
from dht.store.records import Tags

MODEL = FIXTURES / "format-1.dht"
GOOD, STAIN, UNKNOWN = (
    (FIXTURES / f"{name}.png").read_bytes() for name in ("good", "stain", "unknown")
)  # which get pass, reject and review
_compiled_once = cache(engines.compile_graph)


def pixels(name, variant=0):
    """Variants differ by a few grey levels in some pixels, and get the same decision."""
    image = np.array(Image.open(FIXTURES / f"{name}.png"))
    return image ^ np.random.default_rng(variant).integers(0, 1 + bool(variant), image.shape, "u1")


def bitmap(name, variant=0):
    return encoded(pixels(name, variant), "BMP")


def inspect(inspector, content, name=None, times=1, **tags):
    """The last of the inspections."""
    judgement = inspector.judge(Capture(content, name, Tags(**tags)), inspector.model())
    return [inspector.record(judgement) for _ in range(times)][-1]


def column(log, name, table="inspections"):
    return [row[0] for row in log.db.rows(f"SELECT {name} FROM {table} ORDER BY id")]


@pytest.fixture
def log(tmp_path):
    with closing(Log(tmp_path / "log.sqlite")) as log:
        yield log


@pytest.fixture
def product(log, tmp_path, monkeypatch):
    monkeypatch.setattr(engines, "compile_graph", _compiled_once)
    shutil.copy(MODEL, path := tmp_path / "plate.dht")
    return Product("plate", path, log, engine="onnxruntime")  # the quicker to start


@pytest.fixture
def inspector(log, product):
    return Inspector(log, [product], sample=0)
