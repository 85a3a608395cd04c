"""Cameras: one driver for each library, behind one way to take a picture that is surely new."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dht.core.errors import DHTError


class CameraError(DHTError):
    """A camera is away, or gave no whole picture."""


@dataclass(frozen=True)
class Frame:
    """Most of a free-running camera's frames are thrown away, so pixels are made on request."""

    pixels: Callable[[], np.ndarray] | None  # RGB or grey. None if it did not arrive whole
    number: int | None = None  # the camera's own count
    name: str | None = None  # its file, if it has one


class Device(Protocol):
    """An open camera. Only one thread uses it, and any exception means that it is lost."""

    def trigger(self) -> None: ...

    def grab(self, seconds: float) -> Frame | None:
        """The oldest frame that has arrived, or arrives within `seconds`, which may be 0."""

    def check(self) -> None:
        """Raises unless it is still there, and set up as it was."""

    def close(self) -> None: ...
