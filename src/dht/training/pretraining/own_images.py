"""Random views of a factory's own, unlabelled images."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.core import progress
from dht.core.errors import DHTError
from dht.core.parallel import ordered_map
from dht.core.sample import Sample
from dht.data.decode import decode
from dht.data.files import find_images
from dht.data.survey import survey
from dht.training.sizes import intensity_range


class OwnImages:
    """Files are read as they are drawn, so there may be more than memory holds."""

    def __init__(self, folder: Path) -> None:
        self.pictures, broken = survey([Sample(Path(path), "") for path in find_images([folder])])
        if not self.pictures:
            raise DHTError(f"{folder} holds no image that can be read.")
        for message in broken:
            progress.note(f"warning: {message}")
        self.ranges = {
            depth: intensity_range([p for p in self.pictures if p.depth == depth])
            for depth in {picture.depth for picture in self.pictures}
        }

    def draw(self, count: int, side: int) -> Tensor:
        """(count, 3, side, side) in 0..1."""

        def view(draws: list[float]) -> Tensor:
            which, zoom, down, across = draws
            picture = self.pictures[int(which * len(self.pictures))]
            shortest = min(picture.height, picture.width)
            least = min(side, shortest) / 2
            length = max(1, int(least * (shortest / least) ** zoom))
            top, left = (
                int(down * (picture.height - length)),
                int(across * (picture.width - length)),
            )
            pixels = decode(picture.sample.path)[top : top + length, left : left + length]
            low, high = self.ranges[picture.depth]
            x = (torch.from_numpy(pixels.astype("float32")).permute(2, 0, 1) - low) / (high - low)
            x = F.interpolate(x[None], (side, side), mode="bilinear", antialias=True)[0]
            return x.clamp(0, 1).expand(3, -1, -1)

        return torch.stack(list(ordered_map(view, torch.rand(count, 4).tolist())))
