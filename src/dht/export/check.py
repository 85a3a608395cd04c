"""Holds an exported graph to the product's own answers, on raw pixels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from dht.core import progress
from dht.core.errors import DHTError, ImageError
from dht.core.presets import ANOMALY_SLOPE
from dht.core.result import DECISIONS, Prediction
from dht.data.decode import decode
from dht.data.preprocess import LUMA
from dht.data.synthetic import KINDS, surface
from dht.runtime import engines
from dht.runtime.model import Model

type Outputs = dict[str, np.ndarray]
type Runner = Callable[[np.ndarray], Outputs]
COMPARED = "probabilities", "defect_score", "novelty", "decision"
TOLERANCE = {False: 0.002, True: 0.25}  # of a probability, and of novelty; by INT8 or not
LARGE = 2e6  # canvas pixels, from which two probes of one size are enough
LEAST_FAMILIAR = 10  # images that an INT8 graph must be checked on


def runner(path: Path) -> Runner:
    """Opens the file as a client would."""
    if path.suffix == ".xml":
        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        compiled = engines.openvino().Core().compile_model(path, "CPU", settings)
        return lambda batch: {name: out[name] for out in [compiled(batch)] for name in COMPARED}
    library = engines.onnxruntime()
    options = library.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # slow on a busy PC
    session = library.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda batch: dict(zip(COMPARED, session.run(COMPARED, {"image": batch}), strict=True))


def probes(model: Model) -> Iterator[tuple[str, np.ndarray]]:
    """Generated images of the training images' size and range."""
    sizes, p, rng = model.manifest.sizes, model.manifest.preprocessing, np.random.default_rng(0)
    levels = np.linspace(p.low, p.high, 256)
    if p.depth != "float32":
        levels = levels.clip(0, np.iinfo(p.depth).max)
    is_alike = sizes.height[0] == sizes.height[1] and sizes.width[0] == sizes.width[1]
    ends = (0, 0) if is_alike and p.height * p.width > LARGE else (0, 0, 1, 1)
    for kind, end in zip(KINDS, ends, strict=False):
        picture = surface(kind, rng, (sizes.height[end], sizes.width[end]))
        yield f"a generated '{kind}' image", levels.astype(p.depth)[picture][..., None]


def files(model: Model, paths: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
    for path in paths:
        try:
            model.manifest.preprocessing.canvas(pixels := decode(path), path)
        except ImageError:
            continue
        yield path, pixels


def _as_a_client_sends(pixels: np.ndarray, channels: int) -> np.ndarray:
    if pixels.shape[2] > channels:
        return (pixels @ np.array(LUMA)[:, None]).astype(pixels.dtype)
    return pixels.repeat(channels // pixels.shape[2], 2)


def _difference(ours: Prediction, theirs: Outputs, tolerance: float) -> str | None:
    probabilities = np.array(list((ours.probabilities or {}).values()))
    novelty = ours.novelty or 0
    is_familiar = novelty <= 1
    if (decision := DECISIONS[theirs["decision"]]) != ours.decision:
        return f"decides '{decision}' and the model '{ours.decision}'"
    if is_familiar and theirs["probabilities"].argmax() != probabilities.argmax():
        return "gives another label than the model"
    gap = abs(theirs["novelty"] - novelty) / max(novelty, 1)
    if is_familiar or tolerance < 0.1:
        gap = max(gap, np.abs(theirs["probabilities"] - probabilities).max())
        if (score := ours.defect_score) is not None:  # in log odds, which do not saturate
            gap = max(gap, abs(theirs["defect_score"] - score) / max(abs(score), ANOMALY_SLOPE))
    return None if gap <= tolerance else f"is {gap:.3f} from the model's scores"


def _answers(path: Path, images: Iterator[np.ndarray]) -> Iterator[Outputs]:
    """The file's outputs for each image. The first two, which have one size, go as one batch."""
    run = runner(path)
    for batch in chain([np.stack([next(images), next(images)])], (each[None] for each in images)):
        outputs = run(batch)
        for row in range(len(batch)):
            yield {name: each[row].copy() for name, each in outputs.items()}


def check(model: Model, path: Path, paths: Sequence[str], is_int8: bool) -> int:
    """How many of `paths` were compared, after the probes. Raises if any answer differs.

    The file answers first and is closed, so that it and the model are never in memory together.
    """
    generated, channels = list(probes(model)), model.manifest.preprocessing.channels

    def images(title: str) -> Iterator[tuple[str, np.ndarray]]:
        for name, pixels in chain(
            generated, files(model, progress.track(paths, len(paths), title))
        ):
            yield name, _as_a_client_sends(pixels, channels)

    answers = list(_answers(path, (pixels for _, pixels in images("Running the export"))))
    engines.return_free_memory()
    familiar = 0
    for (name, pixels), theirs in zip(images("Running the model"), answers, strict=True):
        ours = model.score(pixels, name, "latency", "f32")
        if difference := _difference(ours, theirs, TOLERANCE[is_int8]):
            remedy = " Calibrate on typical images, or leave out --int8." if is_int8 else ""
            raise DHTError(f"nothing was written: on {name} the export {difference}.{remedy}")
        familiar += (ours.novelty or 0) <= 1
    if is_int8 and familiar < LEAST_FAMILIAR:
        raise DHTError(
            f"nothing was written: INT8 must be checked on at least {LEAST_FAMILIAR} images like "
            f"those trained on, and there are {familiar}. Name some with --samples."
        )
    return len(answers) - len(generated)
