"""The recipe: the backbone learns to predict a DINOv2 teacher's tokens, and where the flaws are."""

import math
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
from dht.training.pretraining.student import Student
from dht.training.pretraining.teacher import Teacher

WARM, COLD = (3000, 2.5e-3), (7000, 4e-3)  # steps and rate: from the shipped weights; from random
FULL_BATCH = 256  # a smaller one lowers the rate by the square root
DECAY = 0.8
POOLED = 24_576  # images, at most
CPU_POOL_BYTES = 2e9


@dataclass(frozen=True)
class Recipe:
    preset: str
    steps: int | None
    batch: int
    sizes: tuple[int, ...]
    teacher: str
    images: Path | None
    warm_start: bool | None  # by default, if the preset has shipped weights
    seed: int


class Batches:
    """What the student is given at each step. Each image size has a pool of its own."""

    def __init__(self, recipe: Recipe, steps: int, teacher: Teacher, own: OwnImages | None) -> None:
        self.teacher, self.device = teacher, teacher.model.device
        self.count = max(1, recipe.batch // devices.processes())
        sides, examples = sorted(set(recipe.sizes)), min(128, max(4, recipe.batch))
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
        pictures = self.source.draw(self.count, side, turn)
        return [*pictures, *self.teacher(pictures.images)]

    def __call__(self, generator: torch.Generator) -> list[Tensor]:
        """The teacher saw the clean images, so the student learns to disregard the camera."""
        torch.manual_seed(generator.initial_seed())
        pool = self.pools[int(torch.randint(len(self.pools), ()))]
        with self.device:
            images, *answers = pool.draw()
            return [camera_changes(images), *answers]


def _optimizers(student: Student, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the blocks' matrices, and AdamW for the rest."""
    blocks = student.backbone.stages.modules()
    matrices = [module.weight for module in blocks if isinstance(module, nn.Linear)]
    rest = [p for p in student.parameters() if all(p is not matrix for matrix in matrices)]
    return [Muon(matrices, rate, 0.02), torch.optim.AdamW(rest, rate, weight_decay=0, fused=True)]


def distil(recipe: Recipe, out: Path, device_name: str, seconds: float | None) -> Outcome | None:
    """Writes the weights, and returns how the run went; in the first process only."""
    if any(side % CELL for side in recipe.sizes):
        raise DHTError(f"--size must be a multiple of {CELL}.")
    device = devices.pick_device(device_name)
    own = OwnImages(recipe.images) if recipe.images else None
    torch.manual_seed(recipe.seed)
    backbone = create_model(recipe.preset, pretrained=recipe.warm_start)
    steps, rate = WARM if recipe.warm_start is not False and backbone.arch in SHIPPED else COLD
    steps, rate = recipe.steps or steps, rate * math.sqrt(min(1, recipe.batch / FULL_BATCH))
    teacher = Teacher(recipe.teacher, device)
    student = Student(backbone, teacher.width).to(device)
    batches = Batches(recipe, steps, teacher, own)
    name = repr((recipe, own and [picture.digest for picture in own.pictures]))
    at_once = batches.count if device.type == "cuda" else 16
    plan = Plan(name, "Pretraining", steps, at_once, recipe.seed, seconds, decay=DECAY)
    outcome = Loop(student, _optimizers(student, rate), batches, plan).run()
    if devices.rank():
        return None
    storage.write(
        out, backbone_bytes(backbone.cpu(), {"preset": recipe.preset, "teacher": recipe.teacher})
    )
    return outcome
