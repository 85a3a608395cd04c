"""What the heads need of a backbone."""

from typing import Protocol

from torch import Tensor


class Backbone(Protocol):
    """A torch module. Strides are powers of two up to 32 pixels, and one is at most 16."""

    strides: tuple[int, ...]
    dims: tuple[int, ...]

    def maps(self, canvas: Tensor) -> list[Tensor]:
        """Canvases (batch, height, width, 1 or 3), in 0..1, to a layer-normed map at each stride.

        Maps have their channels last.
        """
