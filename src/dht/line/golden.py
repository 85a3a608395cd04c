"""Golden samples: labelled images that a model must get right before it goes into service."""

from pathlib import Path

from dht.core.errors import DHTError
from dht.core.result import Prediction
from dht.data.layouts import find_samples
from dht.data.names import match
from dht.line.labels import means_good
from dht.runtime.manifest import Manifest
from dht.runtime.model import Model


def check_golden(model: Model, path: Path, golden: Path) -> None:
    """`path` is the model's file. A folder that is empty or cannot be read fails every model."""
    try:
        samples = find_samples(golden).samples
    except (DHTError, OSError) as error:
        raise DHTError(f"the golden samples cannot be read: {error}") from error
    for sample, result in zip(samples, model.stream(s.path for s in samples), strict=True):
        if mistake := _mistake(sample.label, result, model.manifest):
            raise DHTError(f"{path} fails the golden sample {sample.path}: {mistake}")


def _mistake(label: str, result: Prediction, manifest: Manifest) -> str | None:
    if result.error:
        return result.error
    if means_good(label, manifest):
        if result.decision == "pass":
            return None
        return f"it is good, but gets '{result.decision}' ({result.reason})."
    if result.decision == "pass":
        return f"it is '{label}', but passes."
    taught = match(label, manifest.classes)
    return (
        f"it is '{label}', but is called '{result.label}'."
        if taught not in (None, result.label)
        else None
    )
