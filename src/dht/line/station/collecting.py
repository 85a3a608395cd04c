"""Collects training images through the cameras' path, so they are what a model will be shown."""

import logging
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing
from datetime import datetime
from functools import partial
from pathlib import Path

from dht.core import storage
from dht.core.errors import DHTError
from dht.line.cameras.camera import Camera, Picture
from dht.line.cameras.pixels import file_of
from dht.line.plc.handshake import Cycle, Fault, Verdict
from dht.line.plc.link import Link, server_for
from dht.line.plc.settings import PlcSettings

logger = logging.getLogger("dht")
CONNECTING, TAKING = 10.0, 5.0  # seconds for a camera to connect, and to give a picture


class Collector:
    """Takes `count` pictures with each camera: one every `pause` seconds, or at each trigger."""

    def __init__(
        self,
        cameras: Mapping[str, Camera],
        folder: Path,
        count: int | None,
        pause: float,
        plc: PlcSettings | None = None,
    ) -> None:
        self.cameras, self.folder, self.count, self.pause, self.plc = (
            cameras,
            folder,
            count,
            pause,
            plc,
        )
        self.link: Link | None = None
        self.saved = dict.fromkeys(cameras, 0)
        self._stop, self._failure = threading.Event(), DHTError()
        storage.check_writable(folder / "image.png")

    def run(self, stop: threading.Event) -> None:
        self._stop = stop
        with ExitStack() as stack:
            for name, camera in self.cameras.items():
                if camera.settings.trigger == "hardware" and not self.plc:
                    camera.on_picture = partial(self._save, name)
                stack.enter_context(camera.running())
            self._await_cameras()
            if self.plc:
                server = stack.enter_context(closing(server_for(self.plc)))
                logger.info("Answering %s. Every part gets 'review'.", server.address)
                self.link = Link(server, self.plc, self._fault_for, self._on_trigger)
                self.link.run(stop)
            while not stop.is_set():
                started = time.perf_counter()
                self._save_all(self._take(started, TAKING))
                stop.wait(max(0.01, started + self.pause - time.perf_counter()))
        if self._failure.args:
            raise self._failure

    def _await_cameras(self) -> None:
        end = time.monotonic() + CONNECTING
        while trouble := next(filter(None, (c.trouble for c in self.cameras.values())), None):
            if time.monotonic() > end:
                raise DHTError(trouble)
            if self._stop.wait(0.01):
                return

    def _fault_for(self, _: int) -> Fault:
        return Fault.CAMERA if any(each.trouble for each in self.cameras.values()) else Fault.NONE

    def _take(self, since: float, seconds: float) -> dict[str, Picture]:
        asked = (each for each in self.cameras.values() if not each.on_picture)
        return {each.camera: each.wait() for each in [c.request(since, seconds) for c in asked]}

    def _on_trigger(self, cycle: Cycle) -> None:
        """No model has seen the part, so it does not pass."""
        pictures = self._take(cycle.started, cycle.deadline - cycle.started)
        is_seen = not any(picture.error for picture in pictures.values())
        self._save_all(pictures, f"_product-{cycle.product}_part-{cycle.part}")
        verdict = Verdict("review") if is_seen else Verdict("error", Fault.CAMERA)
        assert self.link
        self.link.handshake.finish(cycle, verdict)

    def _save_all(self, pictures: Mapping[str, Picture], ending: str = "") -> None:
        stem = _now() + ending
        for name, picture in pictures.items():
            self._save(name, picture, stem)

    def _save(self, camera: str, picture: Picture, stem: str | None = None) -> None:
        if picture.pixels is None:
            logger.warning("No image: %s", picture.error)
        elif self.saved[camera] != self.count:
            folder = self.folder / camera if len(self.cameras) > 1 else self.folder
            content, suffix = file_of(picture.pixels, compressed=True)
            try:
                with storage.atomic(folder / f"{stem or _now()}{suffix}", durable=False) as file:
                    file.write(content)
                self.saved[camera] += 1
            except DHTError as error:
                self._failure = error
        if self._failure.args or all(count == self.count for count in self.saved.values()):
            self._stop.set()


def _now() -> str:
    return f"{datetime.now():%Y%m%d-%H%M%S-%f}"
