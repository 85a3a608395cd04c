"""The defects that a part's drawing allows. docs/tolerances.md explains them."""

from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from dht.core.frozen import Frozen

Size = Annotated[FiniteFloat, Field(gt=0)]
Coordinate = Annotated[FiniteFloat, Field(ge=-1e6, le=1e6)]


class Tolerance(Frozen):
    """For one class. A limit that is left out does not apply."""

    max_length: Size | None = None
    max_area: Size | None = None
    max_count: int | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if (self.max_length, self.max_area, self.max_count) == (None, None, None):
            raise ValueError("give max_length, max_area or max_count")
        return self


class Zone(Frozen):
    """A place that is ignored, or in which its own `classes` replace the general ones."""

    name: str = Field(min_length=1, max_length=100)
    polygon: list[tuple[Coordinate, Coordinate]] = Field(min_length=3, max_length=1000)  # in pixels
    ignore: bool = False
    classes: dict[str, Tolerance] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.ignore and self.classes:
            raise ValueError("a zone that is ignored has no limits")
        return self


class Tolerances(Frozen):
    """A class that is not named is not tolerated."""

    unit: Literal["mm", "px"] | None = None  # by default mm, if the model has a scale
    classes: dict[str, Tolerance] = Field(default_factory=dict)
    zones: list[Zone] = Field(default_factory=list, max_length=100)

    def __bool__(self) -> bool:
        return bool(self.classes or self.zones)
