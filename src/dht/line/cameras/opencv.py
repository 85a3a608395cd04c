"""Whatever OpenCV opens: a webcam, a network stream or a video file. All run free."""

import queue
import threading
import time
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from dht.line.cameras import CameraError, Frame
from dht.line.cameras.settings import CameraSettings

PATIENCE_MS, WAITING = 3000, 4  # for a network stream; frames


class OpenCVDevice:
    """A thread reads all the time, or OpenCV would hand out frames from long ago."""

    def __init__(self, settings: CameraSettings) -> None:
        device = settings.device
        limits = cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, PATIENCE_MS, cv2.CAP_PROP_READ_TIMEOUT_MSEC
        is_stream = "://" in str(device)
        video = cv2.VideoCapture(device, cv2.CAP_ANY, [*limits, PATIENCE_MS] if is_stream else [])
        if not video.isOpened():  # a stream's address may hold a password, so it is not named
            raise CameraError("OpenCV cannot open its device.")
        for name, value in settings.features.items():
            key = getattr(cv2, f"CAP_PROP_{name.upper()}", None)
            is_code = isinstance(value, str) and len(value) == 4
            number = cv2.VideoWriter.fourcc(*str(value)) if is_code else value
            if key is None or isinstance(number, str) or not video.set(key, number):
                video.release()
                raise CameraError(f"features.{name}: OpenCV cannot set it to {value}.")
        self.is_file = not is_stream and (Path(str(device)).is_file() or "%" in str(device))
        pause = 1 / (video.get(cv2.CAP_PROP_FPS) or 25) if self.is_file else 0
        self._frames: queue.Queue[Frame] = queue.Queue(WAITING)
        self._closed, self._last, self._skip = threading.Event(), np.empty(0), settings.skip
        self._reader = threading.Thread(target=self._read, args=[video, pause], daemon=True)
        self._reader.start()

    def _read(self, video: cv2.VideoCapture, pause: float) -> None:
        previous: np.ndarray = np.empty(0)
        repeats = 0
        try:
            for number in count(1):
                time.sleep(pause)
                is_read, pixels = video.read()
                if self._closed.is_set() or not is_read:
                    return
                if self._frames.full():
                    with suppress(queue.Empty):
                        self._frames.get_nowait()
                previous, repeats = pixels, repeats + 1 if np.array_equal(pixels, previous) else 0
                self._frames.put(Frame(partial(self._pixels, pixels, repeats), number))
        finally:
            video.release()

    def _pixels(self, pixels: np.ndarray, repeats: int) -> np.ndarray:
        """A stream that has frozen can go on repeating its last frame. No sensor does.

        With more `repeats` than frames are skipped, the picture is from before the trigger.
        """
        last, self._last = self._last, pixels
        if not self.is_file and (repeats > self._skip or np.array_equal(pixels, last)):
            raise CameraError("its picture has not changed at all, so it may have frozen.")
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.shape[2:] == (3,) else pixels

    def trigger(self) -> None:
        raise CameraError("OpenCV cannot trigger a camera.")

    def grab(self, seconds: float) -> Frame | None:
        try:
            return self._frames.get(timeout=seconds)
        except queue.Empty:
            self.check()
            return None

    def check(self) -> None:
        if not self._reader.is_alive() and self._frames.empty():
            raise CameraError("its stream has ended.")

    def close(self) -> None:
        self._closed.set()
        self._reader.join(PATIENCE_MS / 1000)
