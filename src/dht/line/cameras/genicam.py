"""What GenICam cameras have in common, whichever library reaches them."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from functools import partial

from dht.line.cameras import CameraError, Frame
from dht.line.cameras.pixels import layout_of
from dht.line.cameras.settings import CameraSettings
from dht.line.worker import cause_of

BUFFERS = 8
WATCHED = ("PixelFormat", "TriggerMode", "TriggerSource")  # a camera that restarts forgets them


class GenICamDevice(ABC):
    def __init__(self, settings: CameraSettings) -> None:
        with ExitStack() as stack:
            self._open(settings, stack)
            self._configure(settings)
            self._set_up = self._watched()
            if not (layout := layout_of(name := self._get("PixelFormat"))):
                raise CameraError(f"its pixel format {name} is not supported. Set pixel_format.")
            self._layout = layout
            self._start(stack)
            self.close = stack.pop_all().close

    @abstractmethod
    def _open(self, settings: CameraSettings, stack: ExitStack) -> None: ...

    @abstractmethod
    def _start(self, stack: ExitStack) -> None: ...

    @abstractmethod
    def _has(self, feature: str) -> bool: ...

    @abstractmethod
    def _get(self, feature: str) -> str: ...

    @abstractmethod
    def _set(self, feature: str, value: str) -> None: ...

    @abstractmethod
    def _execute(self, feature: str) -> None: ...

    @abstractmethod
    def grab(self, seconds: float) -> Frame | None: ...

    def _configure(self, settings: CameraSettings) -> None:
        """The user's features go first, since loading a user set would undo the others."""
        steps = [
            (f"features.{name}", name, str(value).lower() if isinstance(value, bool) else value)
            for name, value in settings.features.items()
        ]
        if settings.pixel_format:
            steps.append(("pixel_format", "PixelFormat", settings.pixel_format))
        usual = {"AcquisitionMode": "Continuous", "TriggerSelector": "FrameStart"}
        if settings.trigger == "free":
            usual["TriggerMode"] = "Off"
        steps += [("trigger", name, value) for name, value in usual.items() if self._has(name)]
        if settings.trigger != "free":
            steps.append(("trigger", "TriggerMode", "On"))
            source = settings.line or "Software"
            steps.append(("line" if settings.line else "trigger", "TriggerSource", source))
        for key, feature, value in steps:
            if not self._has(feature):
                raise CameraError(f"{key}: it has no feature {feature}.")
            try:
                if value == "execute":
                    self._execute(feature)
                elif key.startswith("features") or self._get(feature) != value:  # it may be fixed
                    self._set(feature, str(value))
            except Exception as error:  # each library has its own kinds
                raise CameraError(
                    f"{key}: it refuses {feature} = {value} ({cause_of(error)})."
                ) from error

    def _watched(self) -> list[str]:
        return [self._get(name) for name in WATCHED if self._has(name)]

    def trigger(self) -> None:
        self._execute("TriggerSoftware")

    def check(self) -> None:
        if self._watched() != self._set_up:
            raise CameraError("its settings changed, as after a loss of power.")

    def _frame(
        self, data: bytes, height: int, width: int, padding: int, number: int | None
    ) -> Frame:
        return Frame(partial(self._layout.pixels, data, height, width, padding), number)
