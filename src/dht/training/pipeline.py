"""Training, from a path to a model."""

import os
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.core.options import Options
from dht.core.presets import PRESETS, Switches, architecture
from dht.core.records import DataRecord, FindingCount, GradientRun, Settings, SizeTried
from dht.core.sample import Dataset
from dht.data.audit import Finding
from dht.data.layouts import Found, find_samples
from dht.data.names import key
from dht.data.preprocess import Preprocessing
from dht.evaluation.evaluation import Evaluation, evaluate_pictures
from dht.models.backbones.dht import create_model, load_backbone
from dht.models.backbones.network import DHT
from dht.models.backbones.timm_models import TimmBackbone
from dht.models.cost import cost
from dht.runtime.manifest import Limits, Network
from dht.runtime.model import Model
from dht.runtime.thresholds import revised
from dht.training import devices, supervised
from dht.training.assemble import assemble
from dht.training.checks import check
from dht.training.drawings import has_shapes
from dht.training.estimators.anomaly import can_fit
from dht.training.features import Features
from dht.training.fit import Fit, fit_heads
from dht.training.intake import Intake, take_in
from dht.training.labelled import Labelled
from dht.training.localization import with_localization
from dht.training.precision import with_drift
from dht.training.robustness import robust_fit
from dht.training.sizes import Canvases, choose_size


@dataclass(frozen=True)
class Outcome:
    model: Model
    validation: Evaluation
    test: Evaluation | None
    findings: list[Finding]


@dataclass(frozen=True)
class _Search:
    """The fit that was kept, and how it was found."""

    fit: Fit
    sizes_tried: list[SizeTried]
    gradient_run: GradientRun | None


def train(data: str | os.PathLike[str], *, verbose: bool = False, **options: object) -> Model:
    """Trains on a folder or a labels file. The keywords are the fields of `Options`."""
    with progress.shown(verbose):
        chosen = Options.of(**options)
        return run(read(data, chosen), chosen).model


def read(data: str | os.PathLike[str], options: Options) -> Found:
    if options.good_only and key(options.good or "") == "none":
        raise DHTError("--good-only and --good none exclude each other. Leave one out.")
    dataset = find_samples(data, options.task, options.good_only, options.good)
    progress.note(f"Found {len(dataset.samples):,} images in {dataset.layout}.")
    for note in dataset.notes:
        progress.note(note)
    return replace(dataset, source=str(Path(data).resolve()))


def run(dataset: Dataset, options: Options) -> Outcome:
    started = time.monotonic()
    backbone, device = _starting_backbone(options), devices.pick_device(options.device)
    intake = take_in(dataset, options)
    labelled = intake.labelled
    asked = options.model_dump(include={"max_escape", "max_escape_of", "max_overkill"})
    limits = revised(Limits(), labelled.classes, labelled.good, **asked)
    _announce(intake)
    try:
        search = _search(backbone, device, labelled, options, started)
    except torch.OutOfMemoryError as error:
        raise DHTError(
            "the GPU is out of memory. Use --device cpu, or a smaller --size."
        ) from error

    fit, settings = search.fit, _settings(search, dataset, intake, options)
    assembled = assemble(fit, limits, _network(fit.features.backbone), settings)
    model = assembled.model.with_manifest(checks=check(fit, assembled))
    given = fit.labelled.originals()
    model = with_drift(model, given)
    validation = Evaluation(
        model,
        f"{settings.data.validation}, by part",
        [given.pictures[row].sample for row in given.validated],
        [assembled.predictions[row] for row in given.validated],
        given.parts[given.validated],
    )
    if fit.anomaly:  # only then were the held-out images' regions found
        validation = validation.with_drawings(given.take(given.validated).pictures)
    test = evaluate_pictures(model, intake.test, "the test split") if intake.test else None
    metrics = {"validation": validation.metrics} | ({"test": test.metrics} if test else {})
    storage.trim_cache()
    return Outcome(model.with_manifest(metrics=metrics), validation, test, intake.findings)


def _starting_backbone(options: Options) -> DHT | TimmBackbone:
    architecture(options.preset, options.attention, options.norm)
    if options.from_scratch and options.weights:
        raise DHTError("--from-scratch and --weights exclude each other. Leave one out.")
    if options.backbone != "dht":
        if options.from_scratch or options.weights or options.preset != "nano":
            raise DHTError(
                "--preset, --weights and --from-scratch are for DHT. Leave out those or --backbone."
            )
        return TimmBackbone(options.backbone)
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
    elif len(intake.labelled.classes) == 1:
        progress.note("Training on good parts alone.")
    else:
        progress.note(f"The good class is '{good}'.")


def _search(
    backbone: DHT | TimmBackbone,
    device: torch.device,
    labelled: Labelled,
    options: Options,
    started: float,
) -> _Search:
    def time_left() -> float | None:
        return options.time_limit and options.time_limit - (time.monotonic() - started)

    is_drawn = has_shapes(labelled)

    def features_at(preprocessing: Preprocessing) -> Features:
        return Features(backbone, preprocessing, device, with_patches=can_fit(labelled) or is_drawn)

    canvases, plain, tried = Canvases(labelled.pictures, options.roi), None, list[SizeTried]()
    if options.size:
        features = features_at(canvases.of_side(options.size))
    elif len(labelled.classes) == 1:
        features = features_at(canvases.of_side(canvases.for_good_parts(options.min_defect_px)))
    elif is_drawn and (side := canvases.for_drawings(labelled, options.min_defect_px)):
        features = features_at(canvases.of_side(side))
    else:
        plain, tried = choose_size(
            lambda preprocessing, some: fit_heads(features_at(preprocessing), some),
            *(canvases, labelled),
            effort="fast" if options.from_scratch else options.effort,
            min_defect_px=options.min_defect_px,
            # The next size costs about three times all those before it.
            has_time=lambda: devices.agreed(
                (time_left() or float("inf")) > 3 * (time.monotonic() - started)
            ),
        )
        features = plain.features
        plain = plain if len(plain.labelled.pictures) == len(labelled.pictures) else None

    record = None
    if options.from_scratch or options.effort != "fast":
        plain = plain or fit_heads(features, labelled)
        # The heads are fitted again after the loop, which takes about as long as it did before.
        left = time_left()
        seconds = None if left is None else devices.agreed(left - (time.monotonic() - started))
        if options.from_scratch:
            plain, record = supervised.from_scratch(plain, options, seconds and max(seconds, 1))
        else:
            plain, record = supervised.fine_tune(plain, options, seconds)
            progress.note(f"Fine-tuning was {'kept' if record.kept else 'not kept'}: {record.why}.")
        features, labelled = plain.features, plain.labelled
    if can_fit(labelled):
        plain = robust_fit(features, labelled, plain)
    return _Search(with_localization(plain or fit_heads(features, labelled)), tried, record)


def _network(backbone: DHT | TimmBackbone) -> Network:
    if isinstance(backbone, TimmBackbone):
        return Network(preset=backbone.name)
    arch = backbone.arch
    preset = next(n for n, a in PRESETS.items() if a == replace(arch, **asdict(Switches())))
    return Network(preset=preset, attention=arch.attention, norm=arch.norm)


def _settings(search: _Search, dataset: Dataset, intake: Intake, options: Options) -> Settings:
    fit, labelled = search.fit, intake.labelled
    preprocessing, folds = fit.features.preprocessing, fit.labelled.held.shape[1]
    parameters, macs = cost(fit.features.extractor, (1, *preprocessing.tile_shape))
    data = DataRecord(
        source=dataset.source,
        layout=dataset.layout,
        split=intake.split,
        validation=f"{folds}-fold cross-validation" if folds > 1 else "one held-out fold",
        images=len(labelled.pictures),
        parts=len(set(labelled.parts.tolist())),
        findings=[
            FindingCount(kind=each.kind, message=each.message, files=len(each.files))
            for each in intake.findings
        ],
    )
    return Settings(
        options=options.model_copy(update={"products": ()}),  # no part of the model's format
        data=data,
        torch=str(torch.__version__),
        parameters=parameters,
        macs=macs * len(list(preprocessing.tiles())),
        head=fit.classifier.branches if fit.classifier else {},
        sizes_tried=search.sizes_tried,
        fine_tuning=None if options.from_scratch else search.gradient_run,
        from_scratch=search.gradient_run if options.from_scratch else None,
    )
