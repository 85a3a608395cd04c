"""A trained classifier."""

import hashlib
import os
import threading
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from dht.core.errors import ImageError
from dht.core.parallel import cores, ordered_map
from dht.core.records import Drift
from dht.core.result import Prediction
from dht.data.decode import Source, decode, name_of, within_memory
from dht.data.files import find_images
from dht.data.preprocess import measures
from dht.runtime import engines, tiling
from dht.runtime.heatmaps import peak_of
from dht.runtime.judge import result_of, scores_of
from dht.runtime.manifest import Scores
from dht.runtime.model_file import BACKBONE, HEAD, REFINER, ModelFile
from dht.runtime.precision import is_settled
from dht.runtime.regions.find import Finder
from dht.runtime.rule import Rule
from dht.runtime.thresholds import checked_tolerances, fit_thresholds, revised

Outputs = dict[str, np.ndarray]  # of the head, for one image


class Model:
    """Made by `dht.train` or `dht.load`. One instance may be used from several threads."""

    def __init__(
        self, file: ModelFile, engine: engines.Name = "auto", device: engines.Device = "auto"
    ) -> None:
        self.file, self.manifest = file, file.manifest
        self.classes, self.good = self.manifest.classes, self.manifest.good
        self.rule = Rule(self.manifest)
        self.hash = hashlib.sha256(file.checksums).hexdigest()[:16]
        self._choice = engine, device
        self._engines: dict[tuple[str, engines.Mode, engines.Precision], engines.Engine] = {}
        self._compiling = threading.Lock()

    def save(self, path: str | os.PathLike[str]) -> None:
        self.file.write(Path(path))

    def with_manifest(self, **changes: object) -> Model:
        manifest = self.manifest.model_copy(update=changes)
        model = Model(ModelFile.build(manifest, self.file.members), *self._choice)
        model._engines = self._engines
        return model

    def with_limits(self, **limits: object) -> Model:
        """The same network under new thresholds. The keywords are the fields of `Limits`."""
        history = self.manifest.thresholds
        if (tolerances := limits.get("tolerances")) is not None:
            limits["tolerances"] = checked_tolerances(tolerances, self.manifest)
        asked = revised(history[-1].limits, self.classes, self.good, **limits)
        fitted = fit_thresholds(self.manifest, asked)
        return self.with_manifest(thresholds=[*history, fitted])

    def predict(self, images: Iterable[Source] | Source, *, bgr: bool = False) -> list[Prediction]:
        """One result for each image, in order. A bad image gets a result with an `error`.

        `bgr` says that arrays have their channels as OpenCV orders them.
        """
        return list(self.stream(images, bgr=bgr))

    def stream(
        self, images: Iterable[Source] | Source, *, bgr: bool = False
    ) -> Iterator[Prediction]:
        """`predict` as a generator, in flat memory. A folder stands for the images under it."""
        if isinstance(images, str | os.PathLike | bytes | Image.Image) or (
            isinstance(images, np.ndarray) and images.ndim < 4
        ):
            images = [images]

        def one(source: Source | Prediction, mode: engines.Mode) -> Prediction:
            return source if isinstance(source, Prediction) else self.predict_one(source, mode=mode)

        sources = chain.from_iterable(
            _sources_in(_as_rgb(each) if bgr else each) for each in images
        )
        first = list(islice(sources, 2))
        if len(first) < 2:
            return (one(source, "latency") for source in first)
        return ordered_map(
            lambda source: one(source, "throughput"),
            chain(first, sources),
            2 * cores(),  # so that decoding fills the gaps in inference
        )

    def predict_one(
        self,
        image: Source,
        name: str | None = None,
        mode: engines.Mode = "latency",
        *,
        bgr: bool = False,
    ) -> Prediction:
        name = name or name_of(image)
        try:
            return self.score(decode(_as_rgb(image) if bgr else image, name), name, mode)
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
        preprocessing = self.manifest.preprocessing
        scores, outputs = self.measure(
            pixels, name, mode, precision, with_rest=bool(self.rule.tolerances)
        )
        heatmap = outputs["heatmap"]
        peak = peak_of(np.nan_to_num(heatmap), preprocessing.area(*pixels.shape[:2]))
        return result_of(
            self.manifest, self.rule, name, scores, outputs["probabilities"], peak, heatmap
        )

    def measure(
        self,
        pixels: np.ndarray,
        name: str | None,
        mode: engines.Mode,
        precision: engines.Precision | None = None,
        *,
        with_rest: bool = True,
    ) -> tuple[Scores, Outputs]:
        """All of `score` that comes before the decision. Only tolerances need `with_rest`."""
        preprocessing = self.manifest.preprocessing
        canvas = preprocessing.canvas(pixels, name)
        image = measures(pixels.shape[0], pixels.shape[1], preprocessing.colour(pixels))
        scores = None
        if precision is None and self._drift:
            self.prepare(mode)  # now, so that no later part waits for it
            outputs = self._run(canvas, mode, "bf16")
            scores = scores_of(self.manifest.labels, outputs, image)
        if not (scores and self._drift and is_settled(self.rule, scores, self._drift)):
            outputs = self._run(canvas, mode, precision or "f32")
            scores = scores_of(self.manifest.labels, outputs, image)
        with within_memory(name):
            return self.with_regions(scores, canvas, outputs, mode, with_rest), outputs

    def with_regions(
        self,
        scores: Scores,
        canvas: np.ndarray,
        outputs: Outputs,
        mode: engines.Mode,
        with_rest: bool,
    ) -> Scores:
        """None are sought in a part that passes as it is."""
        if self.rule.decide(scores)[0] == "pass" or not all(
            np.isfinite(x).all() for x in outputs.values()
        ):
            return scores
        refiner = self.engine(REFINER, mode) if REFINER in self.file.members else None
        return Finder(self.manifest, canvas, outputs, scores).scored(refiner, with_rest=with_rest)

    @cached_property
    def _drift(self) -> Drift | None:
        """None where bfloat16 is not to be used. Naming an engine asks for plain float32."""
        (engine, device), drift = self._choice, self.manifest.settings.bfloat16_drift
        return drift if drift and engine == "auto" and engines.has_bfloat16(device) else None

    def _run(self, canvas: np.ndarray, mode: engines.Mode, precision: engines.Precision) -> Outputs:
        preprocessing = self.manifest.preprocessing
        backbone, head = self.engine(BACKBONE, mode, precision), self.engine(HEAD, mode)
        each = ordered_map if mode == "latency" and self._shares_tiles else map
        described = each(lambda tile: backbone(tile)[0][0], tiling.cut(canvas, preprocessing))
        cells = tiling.stitch(described, preprocessing)
        return {
            name: each[0]
            for name, each in zip(self.manifest.outputs, head(cells[None]), strict=True)
        }

    @cached_property
    def _shares_tiles(self) -> bool:
        """One image is done soonest with a tile on each core, where it has that many."""
        return len(list(self.manifest.preprocessing.tiles())) >= cores() > 1

    def prepare(self, mode: engines.Mode) -> None:
        """Compiles all that `score` may use."""
        for member in filter(self.file.members.__contains__, (HEAD, BACKBONE, REFINER)):
            self.engine(member, mode)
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


def _as_rgb(image: Source) -> Source:
    is_colour = isinstance(image, np.ndarray) and image.ndim == 3 and image.shape[2] in (3, 4)
    return np.asarray(image)[..., 2::-1] if is_colour else image


def _sources_in(image: Source) -> Iterable[Source | Prediction]:
    """A stream reads ahead, and a camera may fill the same buffer again: so pixels are copied."""
    if (path := name_of(image)) is not None:
        return find_images([path])
    if isinstance(image, bytearray | memoryview):
        return [bytes(image)]
    if isinstance(image, Image.Image):
        try:
            image = decode(image)
        except ImageError as error:
            return [Prediction.failed(None, str(error))]
    return [image.copy() if isinstance(image, np.ndarray) else image]


def load(
    path: str | os.PathLike[str], engine: engines.Name = "auto", device: engines.Device = "auto"
) -> Model:
    """Opens a model file, and checks it against its checksums."""
    return Model(ModelFile.read(Path(path)), engine, device)
