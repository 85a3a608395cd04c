"""Training, from a path to a model."""

import os
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.core.options import Options
from dht.core.presets import architecture
from dht.core.sample import Dataset
from dht.data.audit import Finding
from dht.data.layouts import find_samples, one_spelling
from dht.data.preprocess import Preprocessing
from dht.evaluation.evaluation import Evaluation, evaluate_pictures
from dht.models.backbones.dht import DHT, create_model, load_backbone
from dht.runtime.manifest import Limits
from dht.runtime.model import Model
from dht.runtime.thresholds import revised
from dht.training import devices, supervised
from dht.training.assemble import assemble
from dht.training.features import Features
from dht.training.fit import Fit, fit_head
from dht.training.intake import Intake, take_in
from dht.training.labelled import Labelled
from dht.training.precision import with_drift
from dht.training.sizes import Canvases, choose_size


@dataclass(frozen=True)
class Outcome:
    model: Model
    validation: Evaluation
    test: Evaluation | None
    findings: list[Finding]


def train(data: str | os.PathLike[str], *, verbose: bool = False, **options: Any) -> Model:
    """Trains on a folder or a labels file. The keywords are the fields of `Options`."""
    with progress.shown(verbose):
        chosen = Options.of(**options)
        return run(read(data, chosen), chosen).model


def read(data: str | os.PathLike[str], options: Options) -> Dataset:
    dataset = find_samples(data, options.task)
    progress.note(f"Found {len(dataset.samples):,} images in {dataset.layout}.")
    for note in dataset.notes:
        progress.note(note)
    samples = dataset.samples
    if options.corrections:
        from dht.store.corrections import corrections

        corrected = corrections(options.corrections)
        progress.note(f"Added {len(corrected):,} images that were labelled in review.")
        samples = one_spelling([*samples, *corrected])
    return replace(dataset, samples=samples, source=str(Path(data).resolve()))


def run(dataset: Dataset, options: Options) -> Outcome:
    started = time.monotonic()
    backbone, device = _starting_backbone(options), devices.pick_device(options.device)
    intake = take_in(dataset, options)
    labelled = intake.labelled
    asked = options.model_dump(include={"max_escape", "max_escape_of", "max_overkill"})
    limits = revised(Limits(), labelled.classes, labelled.good, **asked)
    _announce(intake)
    try:
        fit, settings = _fit(backbone, device, labelled, options, started)
    except torch.OutOfMemoryError as error:
        raise DHTError(
            "the GPU is out of memory. Use --device cpu, or a smaller --size."
        ) from error

    held = fit.labelled.take(fit.labelled.validated)
    folds = fit.labelled.held.shape[1]
    method = f"{folds}-fold cross-validation" if folds > 1 else "one held-out fold"
    settings["options"], settings["torch"] = options.model_dump(mode="json"), str(torch.__version__)
    settings["data"] = {
        "source": dataset.source,
        "layout": dataset.layout,
        "split": intake.split,
        "validation": method,
        "images": len(labelled.pictures),
        "parts": len(set(labelled.parts.tolist())),
        "findings": [asdict(each) | {"files": len(each.files)} for each in intake.findings],
    }
    model, predictions = assemble(fit, limits, settings)
    model = with_drift(model, fit.labelled, [each.scores for each in model.manifest.held_out])
    samples = [picture.sample for picture in held.pictures]
    validation = Evaluation(model, f"{method}, by part", samples, predictions, held.parts)
    test = evaluate_pictures(model, intake.test, "the test split") if intake.test else None
    metrics = {"validation": validation.metrics} | ({"test": test.metrics} if test else {})
    storage.trim_cache()
    return Outcome(model.with_manifest(metrics=metrics), validation, test, intake.findings)


def _starting_backbone(options: Options) -> DHT:
    architecture(options.preset, options.attention, options.norm)
    if options.from_scratch and options.weights:
        raise DHTError("--from-scratch and --weights exclude each other. Leave one out.")
    if options.weights:
        return load_backbone(options.weights)
    if options.from_scratch:
        return create_model("nano", pretrained=True)
    return create_model(
        options.preset, pretrained=True, attention=options.attention, norm=options.norm
    )


def _announce(intake: Intake) -> None:
    for finding in intake.findings:
        progress.note(f"warning: {finding.message}")
    if (good := intake.labelled.good) is None:
        progress.note("No class is named as good, so nothing will pass. If one is, use --good.")
    else:
        progress.note(f"The good class is '{good}'.")


def _fit(
    backbone: DHT, device: torch.device, labelled: Labelled, options: Options, started: float
) -> tuple[Fit, dict[str, Any]]:
    def time_left() -> float | None:
        return options.time_limit and options.time_limit - (time.monotonic() - started)

    def fit_at(preprocessing: Preprocessing, some: Labelled) -> Fit:
        return fit_head(Features.of(backbone, preprocessing, device), some)

    canvases, settings = Canvases(labelled.pictures, options.roi), dict[str, Any]()
    if options.size:
        fit = fit_at(canvases.of_side(options.size), labelled)
    else:
        fit, settings["sizes_tried"] = choose_size(
            *(fit_at, canvases, labelled),
            effort="fast" if options.from_scratch else options.effort,
            min_defect_px=options.min_defect_px,
            # The next size costs about three times all those before it.
            has_time=lambda: devices.agreed(
                (time_left() or float("inf")) > 3 * (time.monotonic() - started)
            ),
        )
    # The head is fitted again after the loop, which takes about as long as it did before.
    left = time_left()
    seconds = None if left is None else devices.agreed(left - (time.monotonic() - started))
    if options.from_scratch:
        fit, settings["from_scratch"] = supervised.from_scratch(
            fit, options, seconds and max(seconds, 1)
        )
    elif options.effort != "fast":
        fit, record = supervised.fine_tune(fit, options, seconds)
        progress.note(
            f"Fine-tuning was {'kept' if record['kept'] else 'not kept'}: {record['why']}."
        )
        settings["fine_tuning"] = record
    return fit, settings
