"""What a user may ask of training. None of it needs to be set."""

from operator import not_
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator

from dht.core.errors import DHTError
from dht.core.frozen import Frozen
from dht.core.geometry import Roi
from dht.core.presets import Attention, Norm


class Options(Frozen):
    # Data
    task: Literal["defect", "texture"] = "defect"
    good: str | None = None
    good_only: bool = False
    test_fraction: float | None = Field(None, gt=0, lt=1)
    corrections: Path | None = None  # an inspection log
    products: tuple[str, ...] = Field((), exclude_if=not_)  # whose answers in it count
    roi: Roi | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    # Input
    size: int | None = Field(None, ge=16, le=13_000)  # the side of a square of the canvas's area
    min_defect_px: float | None = Field(None, gt=0)
    mm_per_px: float | None = Field(None, ge=1e-6, le=1e3)
    # Decisions
    max_escape: float | None = None
    max_escape_of: dict[str, float] | None = None
    max_overkill: float | None = None
    # Network and fit
    effort: Literal["fast", "balanced", "best"] = "fast"
    time_limit: float | None = Field(None, gt=0)  # seconds
    backbone: str = "dht"  # or dinov2, or a timm name
    preset: str = "nano"
    weights: Path | None = None
    from_scratch: bool = False
    epochs: int | None = Field(None, gt=0)
    attention: Attention = "hybrid"
    norm: Norm = "dtn"
    device: Literal["auto", "cpu", "cuda"] = "auto"

    @field_validator("roi", mode="before")
    @classmethod
    def _four_numbers(cls, value: Any) -> Any:
        if isinstance(value, str | tuple | list):
            numbers = value.split(",") if isinstance(value, str) else value
            if len(numbers) != 4:
                raise ValueError("give x,y,width,height")
            return dict(zip(("x", "y", "width", "height"), numbers, strict=True))
        return value

    @classmethod
    def of(cls, **given: object) -> Options:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            raise DHTError(
                f"{first['loc'][0]} cannot be {first['input']!r}: {first['msg']}."
            ) from error
