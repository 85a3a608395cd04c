"""The targets of distillation: a DINOv2 model's tokens, from three depths."""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.core.errors import DHTError
from dht.training import devices

STRIDE = 16  # the student's pixels for each of the teacher's tokens
BLOCKS, DEPTH = ((3, 5), (7, 9), (12,)), 12  # those summed in each map, counted from 1; of how many
PIXELS_AT_ONCE = {"cpu": 64 * 224 * 224, "cuda": 512 * 224 * 224}
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Teacher:
    """Gives three maps, each (n, rows, columns, width), and the class token, (n, width)."""

    def __init__(self, name: str, device: torch.device) -> None:
        try:
            from transformers import AutoModel
        except ImportError as error:
            raise DHTError("pretraining needs an extra: pip install '.[pretrain]'") from error
        try:
            self.model = AutoModel.from_pretrained(name, use_safetensors=True)
        except (OSError, ValueError) as error:
            raise DHTError(
                f"the teacher {name} could not be loaded. Name a folder with --teacher."
            ) from error
        config = self.model.to(device, devices.low_precision(device)).config
        if not all(hasattr(config, each) for each in ("patch_size", "num_hidden_layers")):
            raise DHTError(f"the teacher {name} is not a vision transformer. Name a DINOv2 model.")
        self.width, depth = config.hidden_size, config.num_hidden_layers
        self.blocks = [[max(1, round(each * depth / DEPTH)) for each in group] for group in BLOCKS]
        self.moments: dict[int, list[tuple[Tensor, Tensor]]] = {}  # by the images' side

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Measures each target's mean by position and its spread by channel, on images of one size.

        A mean for each position takes out the teacher's position code, which is no property of
        the picture.
        """
        means, variances = [], []
        for images in batches:
            side, targets = images.shape[-1], self._targets(images)
            means.append([each.mean(0) for each in targets])
            variances.append([each.var(0, correction=0) for each in targets])
        self.moments[side] = []
        for mean, within in zip(_stacked(means), _stacked(variances), strict=True):
            variance = within.mean(0) + mean.var(0, correction=0)
            spread = variance.reshape(-1, self.width).mean(0).sqrt()
            self.moments[side].append((mean.mean(0), spread + 1e-5))

    def __call__(self, images: Tensor) -> list[Tensor]:
        pairs = zip(self._targets(images), self.moments[images.shape[-1]], strict=True)
        return [(target - mean) / spread for target, (mean, spread) in pairs]

    def _targets(self, images: Tensor) -> list[Tensor]:
        at_once = max(1, PIXELS_AT_ONCE[images.device.type] // images.shape[-1] ** 2)
        pieces = [self._tokens(piece) for piece in images.split(at_once)]
        return [torch.cat(each) for each in zip(*pieces, strict=True)]

    @torch.no_grad()
    def _tokens(self, images: Tensor) -> list[Tensor]:
        side = images.shape[-1] // STRIDE
        mean, std = (images.new_tensor(values)[:, None, None] for values in IMAGENET)
        x = F.interpolate(
            images, side * self.model.config.patch_size, mode="bilinear", antialias=True
        )
        output = self.model(((x - mean) / std).to(self.model.dtype), output_hidden_states=True)

        def normed(block: int) -> Tensor:
            patches = output.hidden_states[block][:, -side * side :].float()
            return F.layer_norm(patches, (self.width,)).unflatten(1, (side, side))

        maps = [torch.stack([normed(block) for block in group]).sum(0) for group in self.blocks]
        return [*maps, output.last_hidden_state[:, 0].float()]


def _stacked(rows: list[list[Tensor]]) -> list[Tensor]:
    return [torch.stack(column) for column in zip(*rows, strict=True)]
