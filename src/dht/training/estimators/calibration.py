"""What is fitted on held-out logits: the blend of branches, its scale, and the confidence."""

from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.training.labelled import Labelled

GAINS = 2 ** torch.arange(-4, 5.1, 0.25)  # tried on logits of unit spread
STEPS = 6  # blends are in sixths


class Validation:
    """Scores logits for the held-out images.

    Targets are softened as Platt did, to (n + 1) / (n + 2) for a class of n parts, so that a
    clean split of a few parts does not turn into certainty.
    """

    def __init__(self, labelled: Labelled) -> None:
        held = labelled.take(labelled.validated)
        self.labels, self.shares, parts = held.labels, held.shares, held.parts_per_class
        self.parts = torch.from_numpy(held.parts).long()
        self.doubt = 1 / (parts[self.labels, None] + 2)
        right = F.one_hot(self.labels, len(parts))
        self.targets = right * (1 - self.doubt) + (1 - right) * self.doubt / (len(parts) - 1)
        seen = parts[parts > 0]
        self.evidence = float(len(seen) ** 2 / (1 / seen).sum())  # parts, had classes been even

    def losses(self, logits: Tensor) -> Tensor:
        """For each image of (..., images, classes)."""
        by_class = logits.transpose(-1, -2).contiguous()  # the long axis last is the faster
        return -(by_class.log_softmax(-2) * self.targets.T).sum(-2)

    def best_gain(self, logits: Tensor) -> tuple[float, float]:
        """The factor under which these logits fit best, and their loss then."""
        gains = GAINS / spread(logits)
        losses = self.losses(gains[:, None, None] * logits) @ self.shares
        return float(gains[losses.argmin()]), float(losses.min())

    def excess(self, logits: Tensor) -> float:
        """The balanced log loss beyond what the softened targets cost a perfect fit."""
        plain = F.cross_entropy(logits, self.labels, reduction="none")
        return float((plain + (1 - self.doubt[:, 0]).log()) @ self.shares)

    def error(self, logits: Tensor) -> float:
        return float((logits.argmax(1) != self.labels).float() @ self.shares)

    def advantage(self, logits: Tensor, rival: Tensor) -> tuple[float, float]:
        """How much lower the loss of `logits` is, and the standard error of that, by part."""
        gains = (self.losses(rival) - self.losses(logits)) * self.shares
        by_part = self.parts.bincount(gains - gains.sum() * self.shares)
        return float(gains.sum()), float(by_part.norm())

    def blend(self, branches: Tensor, prior: Tensor) -> Tensor:
        """A weight for each of (branches, images, classes).

        All blends are averaged, each by how well it fits. So few parts give an even mix, and
        many give the best one. `prior` gives the log odds in favour of each branch alone.
        """
        sixths = [s for s in product(range(STEPS + 1), repeat=len(branches)) if sum(s) == STEPS]
        blends = torch.tensor(sixths) / torch.stack([spread(branch) for branch in branches])
        fits = [self.best_gain(torch.tensordot(blend, branches, 1)) for blend in blends]
        gains, losses = torch.tensor(fits).T
        favour = torch.tensor(sixths) / STEPS @ prior
        return (favour - self.evidence * losses).softmax(0) @ (blends * gains[:, None])

    def rescale(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """A gain and a bias. Held out, a rare class scores lower than it did in training."""
        log_gain = torch.zeros((), requires_grad=True)
        bias = torch.zeros(logits.shape[1], requires_grad=True)
        optimizer = torch.optim.LBFGS([log_gain, bias], line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            prior = (log_gain.square() + bias.square().sum()) / (2 * self.evidence)
            total = self.losses(logits * log_gain.exp() + bias) @ self.shares + prior
            total.backward()
            return total

        with torch.enable_grad():
            optimizer.step(loss)
        return log_gain.detach().exp(), bias.detach()

    def sharpen(self, logits: Tensor) -> Tensor:
        """For each predicted class, the gain that makes confidence match how often it is right.

        Labels are chosen as if classes were equally common, but confidence is about the mix of
        classes that training saw. A gain changes the one and not the other.
        """
        steps = torch.arange(-3, 2.1, 0.125)
        sure = (2 ** steps[:, None, None] * logits).softmax(-1).amax(-1).clamp(1e-6, 1 - 1e-6)
        predicted = logits.argmax(1)
        right = self.targets.gather(1, predicted[:, None])[:, 0]
        losses = -right * sure.log() - (1 - right) * (1 - sure).log()
        by_class = losses @ F.one_hot(predicted, logits.shape[1]).float() + steps[:, None] ** 2
        return 2 ** steps[by_class.argmin(0)]


def spread(logits: Tensor) -> Tensor:
    return (logits - logits.mean(-1, keepdim=True)).square().mean().sqrt() + 1e-9
