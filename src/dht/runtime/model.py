"""A trained classifier."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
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
from dht.runtime.manifest import Drift
from dht.runtime.model_file import BACKBONE, HEAD, ModelFile
from dht.runtime.precision import is_settled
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
        self._engines: dict[tuple[str, engines.Mode, engines.Precision], engines.Engine] = {}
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

    def score(
        self,
        pixels: np.ndarray,
        name: str | None,
        mode: engines.Mode,
        precision: engines.Precision | None = None,
    ) -> Prediction:
        """The result for pixels from `decode`. Raises ImageError if they do not suit the model."""
        canvas = self.manifest.preprocessing.canvas(pixels, name)
        score = partial(self._score, canvas, pixels.shape[:2], name, mode)
        if precision is None and self._drift:
            self.prepare(mode)  # now, so that no later part waits for it
            if is_settled(self.manifest, result := score("bf16"), self._drift):
                return result
        return score(precision or "f32")

    @cached_property
    def _drift(self) -> Drift | None:
        """None where bfloat16 is not to be used. Naming an engine asks for plain float32."""
        (engine, device), drift = self._choice, self.manifest.drift
        return drift if drift and engine == "auto" and engines.has_bfloat16(device) else None

    def _score(
        self,
        canvas: np.ndarray,
        size: tuple[int, int],
        name: str | None,
        mode: engines.Mode,
        precision: engines.Precision,
    ) -> Prediction:
        preprocessing = self.manifest.preprocessing
        backbone, head = self.engine(BACKBONE, mode, precision), self.engine(HEAD, mode)
        each = ordered_map if mode == "latency" and self._shares_tiles else map
        described = each(lambda tile: backbone(tile)[0][0], tiling.cut(canvas, preprocessing))
        cells = tiling.stitch(described, preprocessing)
        probabilities, score, novelty, heatmap = (output[0] for output in head(cells[None]))
        peak = peak_of(np.nan_to_num(heatmap), preprocessing.area(*size))
        scores = probabilities, float(score), float(novelty)
        return judge(self.manifest, name, size, *scores, peak=peak, heatmap=heatmap)

    @cached_property
    def _shares_tiles(self) -> bool:
        """One image is done soonest with a tile on each core, where it has that many."""
        return len(list(self.manifest.preprocessing.tiles())) >= cores() > 1

    def prepare(self, mode: engines.Mode) -> None:
        """Compiles all that `score` may use."""
        self.engine(HEAD, mode)
        self.engine(BACKBONE, mode)
        if self._drift:
            self.engine(BACKBONE, mode, "bf16")

    def engine(
        self, member: str, mode: engines.Mode, precision: engines.Precision = "f32"
    ) -> engines.Engine:
        """One of the file's graphs, compiled on first use."""
        mode = "throughput" if member == BACKBONE and self._shares_tiles else mode
        with self._compiling:
            if (key := (member, mode, precision)) not in self._engines:
                graph, digest = self.file.members[member], self.file.digests[member]
                self._engines[key] = engines.compile_graph(
                    graph, mode, *self._choice, digest=digest, precision=precision
                )
            return self._engines[key]


def load(
    path: str | os.PathLike[str], engine: engines.Name = "auto", device: engines.Device = "auto"
) -> Model:
    """Opens a model file, and checks it against its checksums."""
    return Model(ModelFile.read(Path(path)), engine, device)
