"""Holds an exported graph to the product's own answers, on raw pixels."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from dht.core.errors import DHTError, ImageError
from dht.core.result import DECISIONS, Prediction
from dht.data.decode import decode
from dht.data.preprocess import LUMA
from dht.data.synthetic import KINDS, surface
from dht.runtime import engines
from dht.runtime.model import Model

type Runner = Callable[[np.ndarray], dict[str, np.ndarray]]
TOLERANCE = {False: 0.002, True: 0.25}  # of a probability, and of novelty; by INT8 or not
LEAST_FAMILIAR = 10  # images that an INT8 graph must be checked on


def runner(path: Path) -> Runner:
    """Opens the file as a client would."""
    if path.suffix == ".xml":
        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        compiled = engines.openvino().Core().compile_model(path, "CPU", settings)
        names = ("probabilities", "novelty", "decision")
        return lambda batch: {name: out[name] for out in [compiled(batch)] for name in names}
    session = engines.onnxruntime().InferenceSession(path, providers=["CPUExecutionProvider"])
    outputs = [output.name for output in session.get_outputs()]
    return lambda batch: dict(zip(outputs, session.run(None, {"image": batch}), strict=True))


def probes(model: Model) -> Iterator[tuple[str, np.ndarray]]:
    """Generated images of the training images' size and range."""
    sizes, p, rng = model.manifest.sizes, model.manifest.preprocessing, np.random.default_rng(0)
    for kind, end in zip(KINDS, (0, 0, 1, 1), strict=True):
        picture = surface(kind, rng, (sizes.height[end], sizes.width[end]))[..., None] / 255
        values = p.low + picture * (p.high - p.low)
        if p.depth != "float32":
            values = values.clip(0, np.iinfo(p.depth).max)
        yield f"a generated '{kind}' image", values.astype(p.depth)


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


def _difference(ours: Prediction, theirs: dict[str, np.ndarray], tolerance: float) -> str | None:
    probabilities = np.array(list((ours.probabilities or {}).values()))
    novelty = ours.novelty or 0
    is_familiar = novelty <= 1
    for row, decision in enumerate(theirs["decision"]):
        if DECISIONS[decision] != ours.decision:
            return f"decides '{DECISIONS[decision]}' and the model '{ours.decision}'"
        if is_familiar and theirs["probabilities"][row].argmax() != probabilities.argmax():
            return "gives another label than the model"
        gap = abs(theirs["novelty"][row] - novelty) / max(novelty, 1)
        if is_familiar or tolerance < 0.1:
            gap = max(gap, np.abs(theirs["probabilities"][row] - probabilities).max())
        if not gap <= tolerance:
            return f"is {gap:.3f} from the model's scores"
    return None


def check(model: Model, path: Path, images: Iterable[tuple[str, np.ndarray]], is_int8: bool) -> int:
    """How many images were compared. Raises if any answer differs."""
    run, count, familiar = runner(path), 0, 0
    for name, pixels in images:
        pixels = _as_a_client_sends(pixels, model.manifest.preprocessing.channels)
        ours = model.score(pixels, name, "latency", "f32")
        batch = np.stack([pixels] * (1 if count else 2))  # once, a batch of more than one
        if difference := _difference(ours, run(batch), TOLERANCE[is_int8]):
            remedy = " Calibrate on typical images, or leave out --int8." if is_int8 else ""
            raise DHTError(f"nothing was written: on {name} the export {difference}.{remedy}")
        count, familiar = count + 1, familiar + ((ours.novelty or 0) <= 1)
    if is_int8 and familiar < LEAST_FAMILIAR:
        raise DHTError(
            f"nothing was written: INT8 must be checked on at least {LEAST_FAMILIAR} images like "
            f"those trained on, and there are {familiar}. Name some with --samples."
        )
    return count
