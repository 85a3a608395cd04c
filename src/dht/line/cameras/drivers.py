"""Finds a driver, whose library may not be installed."""

from collections.abc import Callable
from importlib import import_module

from dht.core.errors import DHTError
from dht.line.cameras import Device
from dht.line.cameras.settings import CameraSettings, Driver

HOMES: dict[Driver, tuple[str, str]] = {
    "aravis": ("aravis", "AravisDevice"),
    "pylon": ("pylon", "PylonDevice"),
    "gentl": ("gentl", "GenTLDevice"),
    "opencv": ("opencv", "OpenCVDevice"),
    "folder": ("replay", "ReplayDevice"),
}


def driver_for(name: str, settings: CameraSettings) -> Callable[[CameraSettings], Device]:
    driver = settings.driver
    home, kind = HOMES[driver]
    try:
        module = import_module(f"dht.line.cameras.{home}")
        if driver == "aravis":
            module.library()
    except ImportError as error:
        raise DHTError(
            f"cameras.{name}.driver needs '{error.name}'. "
            f"Install dht-vision[{driver}], as docs/cameras.md says."
        ) from error
    return getattr(module, kind)  # type: ignore[no-any-return]
