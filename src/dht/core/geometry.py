"""Places in an image, in its upright pixels."""

from pydantic import Field

from dht.core.frozen import Frozen


class Roi(Frozen):
    """A region of interest."""

    x: int = Field(ge=0)
    y: int = Field(ge=0)
    width: int = Field(gt=0)
    height: int = Field(gt=0)

    def fits(self, height: int, width: int) -> bool:
        return self.x + self.width <= width and self.y + self.height <= height
