"""The backbone learns to predict a DINOv2 teacher's tokens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.core import storage
from dht.core.errors import DHTError
from dht.core.presets import CELL
from dht.models.backbones.dht import DHT, backbone_bytes, create_model
from dht.models.extractor import FeatureExtractor
from dht.training import devices
from dht.training.loop import Loop, Plan
from dht.training.pretraining.own_images import OwnImages
from dht.training.pretraining.surfaces import surfaces
from dht.training.pretraining.textures import textures

RATE, WARM_RATE = 4e-3, 5e-4
BANK, RENEWED = 16_384, 1 / 32  # textures at most; new ones for each image drawn
OWN_SHARE = 0.5
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Recipe:
    preset: str
    steps: int
    batch: int
    sizes: tuple[int, ...]
    teacher: str
    images: Path | None
    warm_start: bool
    seed: int


class Teacher:
    """Gives one token for each 16 pixels, and one for the image, standardized per channel."""

    def __init__(self, name: str, examples: Tensor) -> None:
        try:
            from transformers import AutoModel
        except ImportError as error:
            raise DHTError("pretraining needs an extra: pip install '.[pretrain]'") from error
        try:
            self.model = AutoModel.from_pretrained(name, use_safetensors=True).to(examples.device)
        except (OSError, ValueError) as error:
            raise DHTError(
                f"the teacher {name} could not be loaded. Name a folder with --teacher."
            ) from error
        self.width = self.model.config.hidden_size
        self.moments = [torch.std_mean(t.flatten(0, -2), 0) for t in self._tokens(examples)]

    @torch.no_grad()
    def _tokens(self, images: Tensor) -> tuple[Tensor, Tensor]:
        side, precision = images.shape[-1] // 16, devices.low_precision(images.device)
        mean, std = (images.new_tensor(values)[:, None, None] for values in IMAGENET)
        x = F.interpolate(
            images, side * self.model.config.patch_size, mode="bilinear", antialias=True
        )
        with torch.autocast(images.device.type, precision, precision is not None):
            tokens = self.model((x - mean) / std).last_hidden_state.float()
        return tokens[:, -side * side :], tokens[:, 0]

    def __call__(self, images: Tensor) -> list[Tensor]:
        pairs = zip(self._tokens(images), self.moments, strict=True)
        return [(tokens - mean) / (std + 1e-5) for tokens, (std, mean) in pairs]


class Student(nn.Module):
    """The backbone, and projections that are dropped afterwards."""

    def __init__(self, backbone: DHT, width: int) -> None:
        super().__init__()
        third, fourth = backbone.arch.channels[2:]
        self.extractor = FeatureExtractor(backbone)
        self.from_third = nn.Sequential(nn.LayerNorm(third), nn.Linear(third, width))
        self.from_fourth, self.from_mean = nn.Linear(fourth, 4 * width), nn.Linear(fourth, width)

    def forward(self, images: Tensor, patches: Tensor, whole: Tensor) -> Tensor:
        *_, third, fourth = self.extractor.maps(images.permute(0, 2, 3, 1))
        unfolded = F.pixel_shuffle(self.from_fourth(fourth).permute(0, 3, 1, 2), 2).permute(
            0, 2, 3, 1
        )
        guess = (self.from_third(third) + unfolded).flatten(1, 2)
        return F.mse_loss(guess.float(), patches) + F.mse_loss(
            self.from_mean(fourth.mean((1, 2))).float(), whole
        )


def _optimizers(student: Student, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for the blocks' matrices, and AdamW for the rest."""
    blocks = student.extractor.backbone.stages.modules()
    matrices = [module.weight for module in blocks if isinstance(module, nn.Linear)]
    rest = [p for p in student.parameters() if all(p is not matrix for matrix in matrices)]
    muon = torch.optim.Muon(matrices, rate, weight_decay=0.02, adjust_lr_fn="match_rms_adamw")
    return [muon, torch.optim.AdamW(rest, rate, weight_decay=0)]


def distil(
    recipe: Recipe, out: Path, device_name: str, seconds: float | None
) -> dict[str, Any] | None:
    """Writes the weights, and returns the loop's record; in the first process only."""
    if any(side % CELL for side in recipe.sizes):
        raise DHTError(f"--size must be a multiple of {CELL}.")
    device = devices.pick_device(device_name)
    own = OwnImages(recipe.images) if recipe.images else None
    count = max(1, recipe.batch // devices.processes())
    torch.manual_seed(recipe.seed)
    backbone = create_model(recipe.preset, pretrained=recipe.warm_start)
    with device:
        size = min(BANK, 32 * count)
        bank = torch.cat([textures(min(256, size - start)) for start in range(0, size, 256)])
        examples = surfaces(bank, min(512, 8 * count), recipe.sizes[0])
    teacher = Teacher(recipe.teacher, examples)
    student = Student(backbone, teacher.width).to(device)

    def draw(generator: torch.Generator) -> list[Tensor]:
        torch.manual_seed(generator.initial_seed())
        side = recipe.sizes[generator.initial_seed() % len(recipe.sizes)]
        with device:
            fresh = textures(max(1, int(count * RENEWED)))
            bank[torch.randint(len(bank), (len(fresh),))] = fresh
            images = surfaces(bank, count, side)
        if own:
            mixed = max(1, int(count * OWN_SHARE))
            images[:mixed] = own.draw(mixed, side, generator).to(device)
        return [images, *teacher(images)]

    name = repr((recipe, own and [picture.digest for picture in own.pictures]))
    plan = Plan(
        name,
        "Pretraining",
        recipe.steps,
        count if device.type == "cuda" else 16,
        recipe.seed,
        seconds,
    )
    record = Loop(
        student, _optimizers(student, WARM_RATE if recipe.warm_start else RATE), draw, plan
    ).run()
    if devices.rank():
        return None
    storage.write(
        out, backbone_bytes(backbone.cpu(), {"preset": recipe.preset, "teacher": recipe.teacher})
    )
    return record
