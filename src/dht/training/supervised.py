"""Trains the backbone itself on labelled images: fine-tuning, and from random weights."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.core.options import Options
from dht.core.parallel import ordered_map
from dht.core.presets import architecture
from dht.core.records import GradientRun
from dht.models.backbones.dht import build
from dht.models.backbones.network import DHT, normalized
from dht.models.extractor import FeatureExtractor
from dht.training import devices
from dht.training.augment import augment, harmless_changes
from dht.training.estimators.calibration import Validation
from dht.training.features import Features, canvas_of
from dht.training.fit import Fit, Logits, fit_heads
from dht.training.labelled import Labelled
from dht.training.loop import Loop, Plan

BATCH = 32
PIXELS_AT_ONCE = {"cpu": 16 * 224 * 224, "cuda": 128 * 224 * 224}
MAX_PIXELS = 1536 * 1536  # of a canvas whose activations are still held for the gradient
TUNING_EPOCHS = {"balanced": 4, "best": 15}
CPU_PIXELS = {"balanced": 250e6, "best": 1000e6}  # a CPU makes fewer epochs where they exceed this
TUNING_RATE, LAYER_DECAY = 3e-4, 0.6
SCRATCH_EPOCHS = 40


class Objective(nn.Module):
    """`logits` takes canvases."""

    def __init__(self, logits: nn.Module) -> None:
        super().__init__()
        self.logits = logits

    def forward(self, canvases: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.logits(canvases).float(), labels, label_smoothing=0.05)


class UnderHeads(nn.Module):
    """A backbone under the fitted heads."""

    def __init__(self, extractor: FeatureExtractor, heads: Logits) -> None:
        super().__init__()
        self.extractor, self.heads = extractor, heads

    def forward(self, canvases: Tensor) -> Tensor:
        features = self.extractor(canvases)
        with torch.autocast(features.device.type, enabled=False):
            return self.heads(features.float())


class OnCanvases(nn.Module):
    """A backbone under its own linear head."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, canvases: Tensor) -> Tensor:
        return self.backbone(normalized(canvases))


class Batches:
    """Canvases in a temporary file, so that the set may be larger than memory."""

    def __init__(self, fit: Fit, labelled: Labelled) -> None:
        preprocessing, self.device = fit.features.preprocessing, fit.features.device
        self.shape = preprocessing.height, preprocessing.width, preprocessing.channels
        self.file = tempfile.TemporaryFile(dir=storage.cache_folder())  # noqa: SIM115
        canvases = ordered_map(lambda p: canvas_of(p, preprocessing), labelled.pictures)
        for canvas in progress.track(canvases, len(labelled.pictures), "Preparing images"):
            self.file.write(torch.from_numpy(canvas).half().numpy().data)

    def __getitem__(self, rows: Sequence[int] | np.ndarray) -> Tensor:
        batch = np.empty((len(rows), *self.shape), np.float16)
        for canvas, row in zip(batch, rows, strict=True):
            self.file.seek(int(row) * canvas.nbytes)
            self.file.readinto(canvas.data)
        return torch.from_numpy(batch).to(self.device).float()


def train_backbone(
    fit: Fit,
    network: nn.Module,
    rates: Sequence[tuple[nn.Module, float]],
    options: Options,
    *,
    title: str,
    epochs: int,
    seconds: float | None,
    patience: int | None = None,
) -> GradientRun:
    """Trains the modules in `rates`. The first fold is left wholly alone, to judge the result.

    With `patience`, the second fold is held out too, and chooses when to stop.
    """
    rest = fit.labelled.take(np.flatnonzero(~fit.labelled.held[:, 0]))
    stops_on = rest.held[:, 1:2] if patience else np.zeros((len(rest.held), 1), bool)
    labelled, model = replace(rest, held=stops_on), Objective(network)
    preprocessing, device = fit.features.preprocessing, fit.features.device
    changes, batches = harmless_changes(fit), Batches(fit, labelled)
    chances = labelled.fit_weights()[:, 0]  # classes drawn evenly
    trained_on = len(labelled.pictures) - len(labelled.validated)
    batch = min(BATCH, max(8, trained_on // 4))
    at_once = max(1, PIXELS_AT_ONCE[device.type] // (preprocessing.height * preprocessing.width))

    def draw(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        rows = torch.multinomial(
            chances, max(2, batch // devices.processes()), True, generator=generator
        )
        return augment(batches[rows.numpy()], changes, generator), labelled.labels[rows].to(device)

    def validate(average: Objective) -> float:
        pieces = np.array_split(labelled.validated, math.ceil(len(labelled.validated) / at_once))
        logits = torch.cat([average.logits(batches[rows]) for rows in pieces])
        return Validation(labelled).best_gain(logits.cpu())[1]

    model.to(device).requires_grad_(False)
    groups = [
        {"params": [p for p in module.requires_grad_().parameters() if (p.ndim > 1) == decays]}
        | {"lr": rate, "weight_decay": 0.05 * decays}
        for module, rate in rates
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    images = hashlib.sha256(repr([(p.digest, p.sample.label) for p in labelled.pictures]).encode())
    name = f"{title} {images.hexdigest()} {fit.features.folder.name} {options.model_dump_json()}"
    steps = epochs * max(4, trained_on // batch)
    plan = Plan(name, title, steps, at_once, options.seed, seconds, min(epochs, 8), patience)
    with batches.file:
        outcome = Loop(model, [optimizer], draw, plan, validate if patience else None).run()
    return GradientRun(**outcome, augmentation=changes)


def _refit(fit: Fit, backbone: DHT) -> Fit:
    """A new head for a trained backbone. Only the first fold is unseen, so only it validates."""
    backbone.cpu().half().float().reset_classifier(0)  # rounded as the model file will hold it
    old = fit.features
    features = Features(
        backbone, old.preprocessing, old.device, with_patches=old.extractor.with_patches
    )
    return fit_heads(features, fit.labelled.only_fold(0))


def obstacle(fit: Fit) -> str | None:
    """Why the backbone cannot be trained on this data, if it cannot."""
    if not fit.classifier:
        return "it needs labelled defects"
    if not isinstance(fit.features.backbone, DHT):
        return "only DHT's own backbone is trained"
    if not all(fit.labelled.only_fold(fold).can_validate for fold in (0, 1)):
        return "there are too few parts to validate on"
    if fit.features.preprocessing.height * fit.features.preprocessing.width > MAX_PIXELS:
        return f"the input is larger than {MAX_PIXELS:,} pixels"
    return None


def from_scratch(fit: Fit, options: Options, seconds: float | None) -> tuple[Fit, GradientRun]:
    """The frozen `fit` gives only the input size and the augmentations that are safe."""
    if why := obstacle(fit):
        raise DHTError(f"--from-scratch cannot run: {why}. Add images, or set a smaller --size.")
    arch = architecture(options.preset, options.attention, options.norm)
    with torch.random.fork_rng([]):
        torch.manual_seed(options.seed)
        backbone = build(arch, len(fit.labelled.classes))
    network = OnCanvases(backbone)
    rates, epochs = [(network, scratch_rate(arch.channels[0]))], options.epochs or SCRATCH_EPOCHS
    record = train_backbone(
        fit, network, rates, options, title="Training", epochs=epochs, seconds=seconds
    )
    return _refit(fit, backbone), record


def scratch_rate(width: int) -> float:
    return 1e-3 * 32 / width


def _first_fold_logits(fit: Fit) -> Tensor:
    """With the gain and bias that suit that fold, as a tuned fit's have."""
    logits = fit.logits[fit.labelled.held[fit.labelled.validated, 0]]
    gain, bias = Validation(fit.labelled.only_fold(0)).rescale(logits)
    return logits * gain + bias


def _first_fold_error(fit: Fit) -> float:
    return Validation(fit.labelled.only_fold(0)).error(_first_fold_logits(fit))


def fine_tune(fit: Fit, options: Options, seconds: float | None) -> tuple[Fit, GradientRun]:
    """The tuned fit if it errs less on the first fold, by more than noise; or else `fit`."""
    why = obstacle(fit) or (None if _first_fold_error(fit) else "validation has no error to remove")
    if why or (seconds is not None and seconds <= 0):
        return fit, GradientRun(kept=False, why=why or "the time limit was reached")
    extractor, heads = deepcopy(fit.features.extractor), deepcopy(Logits(fit, 0))
    backbone = extractor.backbone
    assert isinstance(backbone, DHT)
    epochs, preprocessing = TUNING_EPOCHS[options.effort], fit.features.preprocessing
    if fit.features.device.type == "cpu":
        pixels = len(fit.labelled.pictures) * preprocessing.height * preprocessing.width
        epochs = min(epochs, math.ceil(CPU_PIXELS[options.effort] / pixels))
    last_first = list(backbone.stages)[:0:-1]  # the first stage stays as it is
    rates = [(stage, TUNING_RATE * LAYER_DECAY**depth) for depth, stage in enumerate(last_first)]
    record = train_backbone(
        *(fit, UnderHeads(extractor, heads), [*rates, (heads, TUNING_RATE)], options),
        title="Fine-tuning",
        epochs=options.epochs or epochs,
        seconds=seconds,
        patience=4,
    )
    tuned = _refit(fit, backbone)

    validation, frozen = tuned.validation, _first_fold_logits(fit)
    advantage, noise = validation.advantage(tuned.logits, frozen)
    before = validation.error(frozen)
    kept = advantage > noise and tuned.error < before
    why = f"balanced accuracy on the same fold went from {1 - before:.1%} to {1 - tuned.error:.1%}"
    verdict = {"kept": kept, "why": why, "loss_gain": advantage, "noise": noise}
    return (tuned if kept else fit), record.model_copy(update=verdict)
