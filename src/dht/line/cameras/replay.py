"""A folder of images in a camera's place. Each trigger gives the next, round and round."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

from dht.data.decode import decode
from dht.data.files import is_image, walk
from dht.line.cameras import CameraError, Frame
from dht.line.cameras.settings import CameraSettings


def images_in(folder: Path) -> list[str]:
    if not (paths := sorted(filter(is_image, walk(folder)))):
        raise CameraError(f"{folder} holds no images.")
    return paths


class ReplayDevice:
    """It reads ahead, since a camera has no file to decode."""

    def __init__(self, settings: CameraSettings) -> None:
        self._paths = cycle(images_in(Path(str(settings.device))))
        self._pool, self._is_triggered = ThreadPoolExecutor(1), False
        self._next = self._read()

    def _read(self) -> Frame:
        path = next(self._paths)
        return Frame(self._pool.submit(decode, path).result, name=path)

    def trigger(self) -> None:
        self._is_triggered = True

    def grab(self, seconds: float) -> Frame | None:
        if not self._is_triggered:
            return None
        frame, self._next, self._is_triggered = self._next, self._read(), False
        return frame

    def check(self) -> None:
        pass

    def close(self) -> None:
        self._pool.shutdown()
