"""Golden samples: labelled images that a model must get right before it goes into service."""

from pathlib import Path

from dht.core.errors import DHTError
from dht.core.result import Prediction
from dht.core.sample import Sample
from dht.data.files import is_clutter, is_image, walk
from dht.data.layouts import find_samples
from dht.data.names import match
from dht.line.labels import means_good
from dht.runtime.engines import Mode
from dht.runtime.manifest import Manifest
from dht.runtime.model import Model


def check_golden(model: Model, path: Path, golden: Path, mode: Mode = "latency") -> None:
    """`path` is the model's file. A folder that is empty or cannot be read fails every model."""
    try:
        samples = find_samples(golden).samples
        _check_nothing_is_left_out(golden, samples)
    except (DHTError, OSError) as error:
        raise DHTError(f"the golden samples cannot be used: {error}") from error
    for sample in samples:
        result = model.predict_one(sample.path, mode=mode)
        if mistake := _mistake(sample.label, result, model.manifest):
            raise DHTError(f"{path} fails the golden sample {sample.path}: {mistake}")


def _check_nothing_is_left_out(golden: Path, samples: list[Sample]) -> None:
    """Training passes over these with a note. Here, each is a check that would not be made."""
    is_in_folders = golden.is_dir() and all(sample.path.parent != golden for sample in samples)
    for path in sorted(golden.iterdir()) if is_in_folders else ():
        if is_clutter(path.name):
            continue
        if path.is_dir() and not any(map(is_image, walk(path))):
            raise DHTError(f"{path} is empty. Put its images back, or remove it.")
        if path.is_file() and is_image(path):
            raise DHTError(f"{path} has no label. Move it into its class's folder.")


def _mistake(label: str, result: Prediction, manifest: Manifest) -> str | None:
    if result.error:
        return result.error
    if means_good(label, manifest):
        if result.decision == "pass":
            return None
        return f"it is good, but gets '{result.decision}' ({result.reason})."
    if result.decision == "pass" and result.label != manifest.good and result.regions:
        return (
            f"it is '{label}', but passes ({result.reason}). If its drawing allows that, "
            "move it to the good parts."
        )
    if result.decision == "pass":
        return f"it is '{label}', but passes."
    taught = match(label, manifest.classes)
    return (
        f"it is '{label}', but is called '{result.label}'."
        if taught not in (None, result.label)
        else None
    )
