"""The model of good parts: how unlike them each patch of 16 x 16 pixels is.

Good patches are described by a mixture of local subspaces. A patch's distance to the nearest
component is raised where good parts never show that component, so a missing or misplaced piece
stands out although its material is good. A small discriminator, trained on implanted flaws, tells
damage from the dust and glints that good parts have too.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.models.backbones.grid import flat, sides
from dht.models.extractor import SHADES

CONTEXT = 128  # of a patch's features, which are also averaged over its neighbours
AT_ONCE = 8192  # patches, so that a large image needs little memory
NEAREST = 20.0  # how sharply a component is chosen: a hard choice would make scores jump
VOTE, SURE = 0.4, 6.0  # the discriminator's greatest say, and the logit at which it nears that
OVERALL = 0.3  # of an image's mean log distance is put down to the camera, and taken off
FOCUS = 12.0  # how sharply an anomaly's appearance is taken from its strongest patches


def smoothed(x: Tensor) -> Tensor:
    """The mean of each 3 x 3, on (batch, channels, rows, columns)."""
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


def with_context(patches: Tensor) -> tuple[Tensor, Tensor]:
    """A grid of patches as (batch, patches, features), and the logs of their shades."""
    rows, cols, dim = sides(patches)
    features, shades = patches.reshape(-1, rows * cols, dim).split([dim - SHADES, SHADES], 2)
    some = features[..., -CONTEXT:].transpose(1, 2)
    context = smoothed(some.reshape(-1, int(some.shape[1]), rows, cols)).flatten(2).transpose(1, 2)
    return torch.cat([features, context], 2), (shades.abs() + 0.004).log()


class Whitening(nn.Module):
    def __init__(self, centre: Tensor, axes: Tensor, scales: Tensor, rest: Tensor) -> None:
        super().__init__()
        self.centre, self.axes = nn.Buffer(centre), nn.Buffer(axes)
        self.scales, self.rest = nn.Buffer(scales), nn.Buffer(rest)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Coordinates on the leading axes, and the squared distance in all other directions."""
        x = x - self.centre
        z = x @ self.axes
        return z * self.scales, ((x * x).sum(-1) - (z * z).sum(-1)).relu() * self.rest


class Mixture(nn.Module):
    def __init__(
        self,
        means: Tensor,  # (components, rank)
        axes: Tensor,  # (components, rank, axes), each scaled by how much of it is forgiven
        surprise: Tensor,  # (places, components), added to the log distance
    ) -> None:
        super().__init__()
        self.means, self.surprise = nn.Buffer(means), nn.Buffer(surprise)
        self.axes = nn.Buffer(axes.transpose(0, 1).flatten(1).contiguous())
        self.offsets = nn.Buffer((means[:, None] @ axes).flatten())

    def forward(self, z: Tensor, rest: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        """The log distance to the nearest component, and what is left after its mean."""
        count, patches = int(self.means.shape[0]), int(z.shape[1])
        along = (flat(z) @ self.axes - self.offsets).reshape(-1, len(self.offsets) // count)
        forgiven = (along * along).sum(1).reshape(-1, patches, count)
        apart = (self.means * self.means).sum(1) - 2 * z @ self.means.T
        squared = ((z * z).sum(-1) + rest)[..., None] + apart - forgiven
        distances = squared.clamp_min(1e-2).log() + self.surprise[places]
        return distances.amin(-1), z - (-NEAREST * distances).softmax(-1) @ self.means


def evidence_of(z: Tensor, residual: Tensor, distance: Tensor, shades: Tensor) -> Tensor:
    """The discriminator's input."""
    return torch.cat([z, residual.abs(), 4 * distance[..., None], 2 * shades], -1)


class Discriminator(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor, out: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.weight, self.bias, self.out = nn.Buffer(weight), nn.Buffer(bias), nn.Buffer(out)
        self.shift = nn.Buffer(shift)

    def forward(self, evidence: Tensor) -> Tensor:
        """What it adds to the log distance. That is bounded: it has seen no real defect."""
        logits = (F.gelu(evidence @ self.weight + self.bias) @ self.out[:, None])[..., 0]
        return VOTE * ((logits + self.shift) / SURE).tanh()


class Anomalies(NamedTuple):
    map: Tensor  # (batch, rows, columns), on the scale of the score
    score: Tensor  # 0 for a typical good part, and 1 at the edge of the good parts
    appearance: Tensor  # a unit vector: in what way the strongest patches differ


def image_score(maps: Tensor) -> Tensor:
    return maps.flatten(1).topk(2).values.mean(1)


class AnomalyModel(nn.Module):
    def __init__(
        self,
        whitening: Whitening,
        mixture: Mixture,
        places: Tensor,  # (rows, columns): each patch's row of the mixture's surprise
        discriminator: Discriminator | None,
    ) -> None:
        super().__init__()
        self.whitening, self.mixture, self.discriminator = whitening, mixture, discriminator
        self.places = nn.Buffer(places.flatten())
        # Set from held-out good parts: how high they reach at each place, and overall.
        self.tolerance, self.gain = nn.Buffer(torch.zeros(places.shape)), nn.Buffer(torch.ones(()))

    def forward(self, patches: Tensor) -> Anomalies:
        rows, cols, _ = sides(patches)
        features, logs = with_context(patches)
        distances, residuals = [], []
        for start in range(0, rows * cols, AT_ONCE):
            some = slice(start, start + AT_ONCE)
            x, shades, places = features[:, some], logs[:, some], self.places[some]
            z, rest = self.whitening(x)
            distance, residual = self.mixture(z, rest, places)
            if self.discriminator:
                distance = distance + self.discriminator(evidence_of(z, residual, distance, shades))
            distances.append(distance)
            residuals.append(residual)
        raw = torch.cat(distances, 1).reshape(-1, 1, rows, cols)
        raw = (raw + smoothed(raw)) / 2 - OVERALL * raw.mean((2, 3), keepdim=True)
        appearance = ((FOCUS * raw.flatten(2)).softmax(2) @ torch.cat(residuals, 1))[:, 0]
        maps = (raw[:, 0] - self.tolerance) * self.gain
        return Anomalies(maps, image_score(maps), F.normalize(appearance, dim=1))
