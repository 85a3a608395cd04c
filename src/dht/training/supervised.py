"""Trains the backbone itself on labelled images: fine-tuning, and from random weights."""

import hashlib
import math
import tempfile
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.core.options import Options
from dht.core.parallel import ordered_map
from dht.core.presets import architecture
from dht.models.backbones.dht import DHT
from dht.models.extractor import FeatureExtractor, Normalize
from dht.models.heads.head import Scorer
from dht.training import devices
from dht.training.augment import augment, harmless_changes
from dht.training.estimators.calibration import Validation
from dht.training.features import Features, canvas_of
from dht.training.fit import Fit, fit_head
from dht.training.labelled import Labelled
from dht.training.loop import Loop, Plan

BATCH = 32
PIXELS_AT_ONCE = {"cpu": 16 * 224 * 224, "cuda": 128 * 224 * 224}
MAX_PIXELS = 1536 * 1536  # of a canvas whose activations are still held for the gradient
TUNING_EPOCHS = {"balanced": 4, "best": 15}
CPU_PIXELS = {"balanced": 250e6, "best": 1000e6}  # a CPU makes fewer epochs where they exceed this
TUNING_RATE, LAYER_DECAY = 3e-4, 0.6
SCRATCH_EPOCHS = 40


class Classifier(nn.Module):
    """`logits` takes canvases."""

    def __init__(self, logits: nn.Module) -> None:
        super().__init__()
        self.logits = logits

    def forward(self, canvases: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.logits(canvases).float(), labels, label_smoothing=0.05)


class Scored(nn.Module):
    """A backbone under the fitted head."""

    def __init__(self, backbone: DHT, scorer: Scorer) -> None:
        super().__init__()
        self.extractor, self.scorer = FeatureExtractor(backbone), scorer

    def forward(self, canvases: Tensor) -> Tensor:
        cells = self.extractor(canvases)
        with torch.autocast(cells.device.type, enabled=False):
            return self.scorer(cells.float())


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


def descend(
    fit: Fit,
    network: nn.Module,
    rates: Sequence[tuple[nn.Module, float]],
    options: Options,
    *,
    title: str,
    epochs: int,
    seconds: float | None,
    patience: int | None = None,
) -> dict[str, Any]:
    """Trains the modules in `rates` on all but the first fold, which validates."""
    labelled, model = fit.labelled.first_fold(), Classifier(network)
    preprocessing, device = fit.features.preprocessing, fit.features.device
    changes, batches = harmless_changes(fit), Batches(fit, labelled)
    chances, validation = labelled.fit_weights()[:, 0], Validation(labelled)  # classes drawn evenly
    trained_on = len(labelled.pictures) - len(labelled.validated)
    batch = min(BATCH, max(8, trained_on // 4))
    at_once = max(1, PIXELS_AT_ONCE[device.type] // (preprocessing.height * preprocessing.width))

    def draw(generator: torch.Generator) -> tuple[Tensor, Tensor]:
        rows = torch.multinomial(
            chances, max(2, batch // devices.processes()), True, generator=generator
        )
        return augment(batches[rows.numpy()], changes, generator), labelled.labels[rows].to(device)

    def validate(average: Classifier) -> float:
        pieces = np.array_split(labelled.validated, math.ceil(len(labelled.validated) / at_once))
        logits = torch.cat([average.logits(batches[rows]) for rows in pieces])
        return validation.best_gain(logits.cpu())[1]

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
        return Loop(model, [optimizer], draw, plan, validate).run() | {"augmentation": changes}


def _refit(fit: Fit, backbone: DHT) -> Fit:
    """A new head for a trained backbone. Only the first fold is unseen, so only it validates."""
    backbone.cpu().half().float().reset_classifier(0)  # rounded as the model file will hold it
    features = Features.of(backbone, fit.features.preprocessing, fit.features.device)
    return fit_head(features, fit.labelled.first_fold())


def obstacle(fit: Fit) -> str | None:
    """Why the backbone cannot be trained on this data, if it cannot."""
    if not fit.labelled.held[:, :1].any():
        return "there are too few parts to validate on"
    if fit.features.preprocessing.height * fit.features.preprocessing.width > MAX_PIXELS:
        return f"the input is larger than {MAX_PIXELS:,} pixels"
    return None


def from_scratch(fit: Fit, options: Options, seconds: float | None) -> tuple[Fit, dict[str, Any]]:
    """The frozen `fit` gives only the input size and the augmentations that are safe."""
    if why := obstacle(fit):
        raise DHTError(f"--from-scratch cannot run: {why}. Add images, or set a smaller --size.")
    arch = architecture(options.preset, options.attention, options.norm)
    with torch.random.fork_rng([]):
        torch.manual_seed(options.seed)
        backbone = DHT(arch, len(fit.labelled.classes))
    network = nn.Sequential(Normalize(), backbone)
    rates, epochs = [(network, scratch_rate(arch.width))], options.epochs or SCRATCH_EPOCHS
    record = descend(fit, network, rates, options, title="Training", epochs=epochs, seconds=seconds)
    return _refit(fit, backbone), record


def scratch_rate(width: int) -> float:
    return 1e-3 * 32 / width


def fine_tune(fit: Fit, options: Options, seconds: float | None) -> tuple[Fit, dict[str, Any]]:
    """The tuned fit if it beats `fit` on the first fold by more than noise, or else `fit`."""
    why = "validation has no error left to remove" if fit.error == 0 else obstacle(fit)
    if why or (seconds is not None and seconds <= 0):
        return fit, {"kept": False, "why": why or "the time limit was reached"}
    backbone, scorer = deepcopy(fit.features.backbone), deepcopy(fit.scorers[0])
    epochs, preprocessing = TUNING_EPOCHS[options.effort], fit.features.preprocessing
    if fit.features.device.type == "cpu":
        pixels = len(fit.labelled.pictures) * preprocessing.height * preprocessing.width
        epochs = min(epochs, math.ceil(CPU_PIXELS[options.effort] / pixels))
    last_first = list(backbone.stages)[:0:-1]  # the first stage stays as it is
    rates = [(stage, TUNING_RATE * LAYER_DECAY**depth) for depth, stage in enumerate(last_first)]
    record = descend(
        *(fit, Scored(backbone, scorer), [*rates, (scorer, TUNING_RATE)], options),
        title="Fine-tuning",
        epochs=options.epochs or epochs,
        seconds=seconds,
        patience=4,
    )
    tuned = _refit(fit, backbone)

    # Both are scored on the same images, each with the gain and bias that suit it there.
    validation = Validation(tuned.labelled)
    frozen = fit.logits[fit.labelled.held[fit.labelled.validated, 0]]
    gain, bias = validation.rescale(frozen)
    frozen = frozen * gain + bias
    advantage, noise = validation.advantage(tuned.logits, frozen)
    before = validation.error(frozen)
    kept = advantage > noise and tuned.error <= before
    why = f"balanced accuracy on the same fold went from {1 - before:.1%} to {1 - tuned.error:.1%}"
    record |= {"kept": kept, "why": why, "loss_gain": advantage, "noise": noise}
    return (tuned if kept else fit), record
