"""A trained classifier."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dht.data.decode import Source, decode, name_of
from dht.data.files import find_images
from dht.errors import ImageError
from dht.parallel import cores, ordered_map
from dht.runtime import engines, tiling
from dht.runtime.decisions import Prediction, judge
from dht.runtime.heatmaps import peak_of
from dht.runtime.model_file import BACKBONE, HEAD, ModelFile
from dht.runtime.thresholds import fit_thresholds, revised


class Model:
    """Made by `dht.train` or `dht.load`. One instance may be used from several threads."""

    def __init__(
        self, file: ModelFile, engine: engines.Name = "auto", device: engines.Device = "auto"
    ) -> None:
        self.file, self.manifest = file, file.manifest
        self.classes, self.good = self.manifest.classes, self.manifest.good
        self.hash = hashlib.sha256(file.checksums).hexdigest()[:16]
        self._choice = engine, device
        self._engines: dict[engines.Mode, tuple[engines.Engine, engines.Engine]] = {}
        self._compiling = threading.Lock()

    def save(self, path: str | os.PathLike[str]) -> None:
        self.file.write(Path(path))

    def with_manifest(self, **changes: Any) -> "Model":
        manifest = self.manifest.model_copy(update=changes)
        model = Model(ModelFile.build(manifest, self.file.members), *self._choice)
        model._engines = self._engines
        return model

    def with_limits(self, **limits: Any) -> "Model":
        """The same network under new thresholds. The keywords are the fields of `Limits`."""
        history = self.manifest.thresholds
        asked = revised(history[-1].limits, self.classes, self.good, **limits)
        fitted = fit_thresholds(self.manifest.parts, self.classes, self.good, asked)
        return self.with_manifest(thresholds=[*history, fitted])

    def predict(self, images: Iterable[Source] | Source) -> list[Prediction]:
        """One result for each image, in order. A bad image gets a result with an `error`."""
        return list(self.stream(images))

    def stream(self, images: Iterable[Source] | Source) -> Iterator[Prediction]:
        """`predict` as a generator, in flat memory. A folder stands for the images under it."""
        if isinstance(images, str | os.PathLike | bytes | Image.Image) or (
            isinstance(images, np.ndarray) and images.ndim < 4
        ):
            images = [images]
        sources = chain.from_iterable(
            find_images([path]) if (path := name_of(image)) is not None else [image]
            for image in images
        )
        first = list(islice(sources, 2))
        if len(first) < 2:
            return (self.predict_one(source) for source in first)
        return ordered_map(
            lambda source: self.predict_one(source, mode="throughput"),
            chain(first, sources),
            2 * cores(),  # so that decoding fills the gaps in inference
        )

    def predict_one(
        self, image: Source, name: str | None = None, mode: engines.Mode = "latency"
    ) -> Prediction:
        name = name or name_of(image)
        try:
            return self.score(decode(image, name), name, mode)
        except ImageError as error:
            return Prediction.failed(name, str(error))

    def score(self, pixels: np.ndarray, name: str | None, mode: engines.Mode) -> Prediction:
        """The result for pixels from `decode`. Raises ImageError if they do not suit the model."""
        preprocessing, size = self.manifest.preprocessing, pixels.shape[:2]
        tiles = tiling.cut(preprocessing.canvas(pixels, name), preprocessing)
        backbone, head = self.engines(mode)
        cells = tiling.stitch((backbone(tile)[0][0] for tile in tiles), preprocessing)
        probabilities, score, novelty, heatmap = (output[0] for output in head(cells[None]))
        peak = peak_of(np.nan_to_num(heatmap), preprocessing.area(*size))
        scores = probabilities, float(score), float(novelty)
        return judge(self.manifest, name, size, *scores, peak=peak, heatmap=heatmap)

    def engines(self, mode: engines.Mode) -> tuple[engines.Engine, engines.Engine]:
        """The backbone and the head, compiled on first use."""
        with self._compiling:
            if mode not in self._engines:
                backbone, head = (
                    engines.compile_graph(
                        self.file.members[name], mode, *self._choice, digest=self.file.digests[name]
                    )
                    for name in (BACKBONE, HEAD)
                )
                self._engines[mode] = backbone, head
            return self._engines[mode]


def load(
    path: str | os.PathLike[str], engine: engines.Name = "auto", device: engines.Device = "auto"
) -> Model:
    """Opens a model file, and checks it against its checksums."""
    return Model(ModelFile.read(Path(path)), engine, device)
