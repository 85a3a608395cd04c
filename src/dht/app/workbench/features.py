"""What each image looks like, as one short vector, and how unusual it is.

An image is described cell by cell. Its vector joins the mean of its cells, which tells materials
apart, and its most unusual cell, which tells small defects apart. Vectors are cached, so only new
and changed files are read again. This runs in a job, not in the service.
"""

import hashlib
import os
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dht.app.workbench.images import Images
from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.core.parallel import ordered_map
from dht.core.presets import CELL
from dht.data.decode import decode
from dht.runtime.heatmaps import viewable
from dht.store.files import Stamp

MAX_CELLS = 144  # of an image: 384 x 384 pixels, or a strip of that area
REFERENCE_IMAGES, REFERENCE_CELLS = 256, 12_000  # from which "usual" is learnt
WIDTH = 256  # of a stored vector
SAVE_SECONDS = 20
type Network = Callable[[np.ndarray], np.ndarray]  # a canvas in 0..1 to (rows, columns, features)


@dataclass(frozen=True)
class Describer:
    name: str
    for_shape: Callable[[int, int], Network]  # of the canvas: its height and width


def texture_cells(canvas: np.ndarray) -> np.ndarray:
    """Colour, and edges and spots at four scales: the stand-in for the network, without torch."""
    rows, cols = (side // CELL for side in canvas.shape[:2])
    layers = [canvas.reshape(rows, CELL, cols, CELL, 3).mean((1, 3))]
    grey = canvas.mean(2)
    for _ in range(4):
        smooth, spots = cv2.GaussianBlur(grey, (0, 0), 1), grey - cv2.GaussianBlur(grey, (0, 0), 2)
        across, down = cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)
        edges = np.abs([across, down, across + down, across - down])
        responses = np.concatenate([edges, [spots.clip(0), (-spots).clip(0)]])
        cells = responses.reshape(6, rows, len(grey) // rows, cols, -1).transpose(1, 3, 0, 2, 4)
        layers += [np.log(pool(cells, (3, 4)) + 2e-3) for pool in (np.mean, np.max)]
        grey = cv2.pyrDown(grey)
    return np.concatenate(layers, 2)


TEXTURE = Describer("texture", lambda *_: texture_cells)


@dataclass(frozen=True)
class Reference:
    """The usual cell of this folder, and how cells vary about it."""

    shape: np.ndarray  # of the canvas
    images: np.ndarray  # how many it was learnt from
    mean: np.ndarray
    spread: np.ndarray
    whitening: np.ndarray
    projection: np.ndarray

    @classmethod
    def fit(cls, shape: tuple[int, int], described: list[np.ndarray]) -> Reference:
        rng = np.random.default_rng(0)
        each = REFERENCE_CELLS // len(described)
        cells = np.concatenate([rng.permutation(some)[:each] for some in described])
        mean, spread = cells.mean(0), cells.std(0) + 1e-3
        usual = cells = (cells - mean) / spread
        for _ in range(2):  # the second time without the defects that the first one found
            values, axes = np.linalg.eigh(usual.T @ usual / len(usual))
            whitening = (axes / np.sqrt(values.clip(0) + 0.05)).astype(np.float32)
            distances = np.square(cells @ whitening).sum(1)
            usual = cells[distances <= np.quantile(distances, 0.95)]
        projection = rng.standard_normal((2 * len(mean), WIDTH), np.float32) / WIDTH**0.5
        return cls(np.array(shape), np.array(len(described)), mean, spread, whitening, projection)

    def summary(self, cells: np.ndarray) -> tuple[np.ndarray, float]:
        """An image's vector, and the distance of its most unusual cell."""
        cells = (cells - self.mean) / self.spread
        distances = np.linalg.norm(cells @ self.whitening, axis=1)
        joined = np.concatenate([cells.mean(0), cells[distances.argmax()] / 2])
        return joined @ self.projection, float(distances.max())


@dataclass(frozen=True)
class Features:
    """A row for each image of the folder."""

    keys: np.ndarray  # of each file's name, size and time; empty until it has been read
    vectors: np.ndarray
    unusual: np.ndarray
    sizes: np.ndarray  # width and height; 0 for a file that is broken

    @property
    def described(self) -> np.ndarray:
        return np.flatnonzero(self.sizes[:, 0])


def cache_of(root: Path) -> Path:
    return storage.cache_folder() / "likeness" / hashlib.sha256(os.fsencode(root)).hexdigest()[:20]


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """Empty if the file is absent or damaged, since all in it can be computed again."""
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        return dict(stored)
    return {}


def write_arrays(path: Path, *records: object) -> None:
    with storage.atomic(path, durable=False) as file:
        np.savez(file, **{name: array for each in records for name, array in vars(each).items()})


def _key(images: Images, row: int) -> bytes:
    stamp = Stamp.of(f"{images.root}/{images.names[row]}")
    said = f"{images.ids[row]} {stamp and (stamp.size, stamp.modified)}"
    return hashlib.sha256(said.encode()).hexdigest()[:20].encode()


def _pixels(images: Images, row: int) -> np.ndarray | None:
    with suppress(DHTError):
        return decode(images.path(row))
    return None


def _cells(network: Network, pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    small = cv2.resize(viewable(pixels, 2 * max(shape)), shape[::-1], interpolation=cv2.INTER_AREA)
    cells = network(small.astype(np.float32) / 255)
    return cells.reshape(-1, cells.shape[-1])


def _reference(images: Images, order: list[int], describer: Describer) -> Reference | None:
    readable = (p for row in order if (p := _pixels(images, row)) is not None)
    if not (sizes := [p.shape[:2] for _, p in zip(range(9), readable, strict=False)]):
        return None
    sides = np.median(sizes, 0) / CELL
    sides = (sides * min(1, (MAX_CELLS / sides.prod()) ** 0.5)).round().clip(1, MAX_CELLS)
    shape = int(sides[0]) * CELL, int(sides[1]) * CELL
    network, rows = describer.for_shape(*shape), order[:REFERENCE_IMAGES]

    def cells(row: int) -> np.ndarray | None:
        return None if (pixels := _pixels(images, row)) is None else _cells(network, pixels, shape)

    described = progress.track(ordered_map(cells, rows), len(rows), "Learning what is usual")
    found = [each for each in described if each is not None]
    return Reference.fit(shape, found) if found else None


def describe(images: Images, describer: Describer) -> Iterator[Features]:
    """Yields what is known so far now and then, and last the whole."""
    path, count = cache_of(images.root) / f"{describer.name}.npz", len(images.names)
    order = np.random.default_rng(0).permutation(count).tolist()  # so that any start is typical
    keys, stored = [_key(images, row) for row in range(count)], read_arrays(path)
    features = Features(
        *(np.zeros(count, "S20"), np.zeros((count, WIDTH), np.float16)),
        *(np.zeros(count, np.float32), np.zeros((count, 2), np.int32)),
    )
    known = {key: row for row, key in enumerate(stored["keys"].tolist())} if stored else {}
    kept = [row for row in range(count) if keys[row] in known]
    reference: Reference | None
    if kept and 2 * stored["images"] >= min(count, REFERENCE_IMAGES):
        reference = Reference(*(stored[name] for name in Reference.__annotations__))
        for name, array in vars(features).items():
            array[kept] = stored[name][[known[keys[row]] for row in kept]]
    elif (reference := _reference(images, order, describer)) is None:
        features.keys[:] = keys
    if reference and (missing := [row for row in order if not features.keys[row]]):
        shape, summary = tuple(reference.shape.tolist()), reference.summary
        network = describer.for_shape(*shape)

        def read(row: int) -> None:
            if (pixels := _pixels(images, row)) is not None:
                features.vectors[row], features.unusual[row] = summary(
                    _cells(network, pixels, shape)
                )
                features.sizes[row] = pixels.shape[1::-1]
            features.keys[row] = keys[row]

        due = time.monotonic() + SAVE_SECONDS / 4
        for _ in progress.track(ordered_map(read, missing), len(missing), "Comparing images"):
            if (started := time.monotonic()) > due:
                so_far = _finished(features)
                write_arrays(path, reference, so_far)
                yield so_far
                due = time.monotonic() + max(SAVE_SECONDS, 10 * (time.monotonic() - started))
        write_arrays(path, reference, features)
    yield features


def _finished(features: Features) -> Features:
    """A copy without the rows that another thread is still filling."""
    keys = features.keys.copy()
    sizes = features.sizes * (keys != b"")[:, None]
    return Features(keys, features.vectors.copy(), features.unusual.copy(), sizes)
