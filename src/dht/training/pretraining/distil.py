"""The recipe: the backbone learns to predict a DINOv2 teacher's tokens, and where the flaws are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from dht.core import progress, storage
from dht.core.errors import DHTError
from dht.core.presets import CELL
from dht.models.backbones.dht import SHIPPED, backbone_bytes, create_model
from dht.training import devices
from dht.training.loop import Loop, Outcome, Plan
from dht.training.muon import Muon
from dht.training.pretraining.generators.camera import camera_changes
from dht.training.pretraining.own_images import OwnImages
from dht.training.pretraining.pool import REUSE, Pool
from dht.training.pretraining.source import TURNS, Source
from dht.training.pretraining.student import Student, Students
from dht.training.pretraining.teacher import Teacher

WARM, COLD = (3000, 2.5e-3), (7000, 4e-3)  # steps and rate: from the shipped weights; from random
FULL_BATCH = 256  # a smaller one lowers the rate by the square root
DECAY, WEIGHT_DECAY = 0.8, 0.02
POOLED = 24_576  # images, at most
CPU_POOL_BYTES = 2e9


@dataclass(frozen=True)
class Recipe:
    presets: tuple[str, ...]
    steps: int | None
    batch: int
    sizes: tuple[int, ...]
    teacher: str
    images: Path | None
    warm_start: bool | None  # by default, if the preset has shipped weights
    seed: int


class Batches:
    """What the student is given at each step. Each image size has a pool of its own.

    A batch of larger images has fewer, so that every step costs about the same.
    """

    def __init__(self, recipe: Recipe, steps: int, teacher: Teacher, own: OwnImages | None) -> None:
        self.teacher, self.device = teacher, teacher.model.device
        sides, examples = sorted(set(recipe.sizes)), min(128, max(4, recipe.batch))
        pixels = recipe.batch // devices.processes() * sides[0] ** 2
        self.counts = {side: max(1, pixels // side**2) for side in sides}
        with self.device, progress.busy("Measuring the teacher"):
            self.source = Source(recipe.batch, own)
            for side in sides:
                turns = range(len(TURNS))
                teacher.calibrate(self.source.draw(examples, side, turn).images for turn in turns)
        # A short run keeps fewer, or it would end before it had used them again.
        batches = max(len(TURNS), min(POOLED // recipe.batch, steps // REUSE**2) // len(sides))
        is_gpu = self.device.type == "cuda"
        room = torch.cuda.mem_get_info(self.device)[0] / 3 if is_gpu else CPU_POOL_BYTES
        pools = {side: Pool(partial(self._new, side), batches, room / len(sides)) for side in sides}
        self.pools = [pools[side] for side in recipe.sizes]

    def _new(self, side: int, turn: int) -> list[Tensor]:
        pictures = self.source.draw(self.counts[side], side, turn)
        return [*pictures, *self.teacher(pictures.images)]

    def __call__(self, generator: torch.Generator) -> list[Tensor]:
        """The teacher saw the clean images, so the student learns to disregard the camera."""
        torch.manual_seed(generator.initial_seed())
        pool = self.pools[int(torch.randint(len(self.pools), ()))]
        with self.device:
            images, *answers = pool.draw()
            return [camera_changes(images), *answers]


def _optimizers(students: Students, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the stages' matrices, and AdamW for the rest."""
    matrices = [
        module.weight
        for name, module in students.named_modules()
        if ".stages." in name
        and isinstance(module, nn.Linear | nn.Conv2d)
        and module.weight.shape[1] > 1
    ]
    rest = [p for p in students.parameters() if all(p is not matrix for matrix in matrices)]
    adam = torch.optim.AdamW(rest, rate, weight_decay=0, fused=True)
    return [Muon(matrices, rate, WEIGHT_DECAY), adam]


def distil(
    recipe: Recipe, outs: Sequence[Path], device_name: str, seconds: float | None
) -> Outcome | None:
    """Writes each preset's weights, and returns how the run went; in the first process only."""
    if any(side % CELL for side in recipe.sizes):
        raise DHTError(f"--size must be a multiple of {CELL}.")
    if len(outs) != len(recipe.presets):
        raise DHTError("give one --out for each --preset.")
    device = devices.pick_device(device_name)
    own = OwnImages(recipe.images) if recipe.images else None
    torch.manual_seed(recipe.seed)
    backbones = [create_model(preset, pretrained=recipe.warm_start) for preset in recipe.presets]
    is_warm = recipe.warm_start is not False and all(each.arch in SHIPPED for each in backbones)
    steps, rate = WARM if is_warm else COLD
    steps, rate = recipe.steps or steps, rate * math.sqrt(min(1, recipe.batch / FULL_BATCH))
    teacher = Teacher(recipe.teacher, device)
    students = Students(Student(each, teacher.width) for each in backbones).to(device)
    batches = Batches(recipe, steps, teacher, own)
    name = repr((recipe, own and [picture.digest for picture in own.pictures]))
    at_once = recipe.batch if device.type == "cuda" else 16
    plan = Plan(name, "Pretraining", steps, at_once, recipe.seed, seconds, decay=DECAY)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        outcome = Loop(students, _optimizers(students, rate), batches, plan).run()
    if devices.rank():
        return None
    for out, preset, backbone in zip(outs, recipe.presets, backbones, strict=True):
        metadata = {"preset": preset, "teacher": recipe.teacher}
        storage.write(out, backbone_bytes(backbone.cpu(), metadata))
    return outcome
