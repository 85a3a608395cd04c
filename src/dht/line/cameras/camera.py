"""A camera that stays connected, and never passes an old frame off as a new part's.

One thread does all that is done with the device. Before each picture it empties the device's queue,
so whatever it grabs next has arrived since the trigger.
"""

import logging
import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from dht.core.errors import DHTError
from dht.line.cameras import CameraError, Device, Frame
from dht.line.cameras.drivers import driver_for
from dht.line.cameras.settings import CameraSettings
from dht.line.worker import cause_of

logger = logging.getLogger("dht")
now = time.perf_counter
RETRY, CHECK = 0.25, 0.5  # seconds between tries to connect, and between checks on the device
IDLE = 0.02  # seconds between looks at its queue
GRACE = 1.0  # seconds for an overdue frame to come and be thrown away; then the stream is restarted
ECHO = 0.1  # seconds for a second one, since an unanswered trigger is sent again
SILENCE = 3.0  # seconds without a frame, after which a free-running camera counts as lost
MOST_GAP = 10_000  # in the frames' numbers. More is a count that began anew


@dataclass(frozen=True)
class Picture:
    """Pixels, or the reason that there are none."""

    pixels: np.ndarray | None = None
    error: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class Request:
    camera: str
    since: float  # the trigger's time, by `time.perf_counter`
    until: float  # for its frame to arrive
    deadline: float  # for its pixels
    answer: Future[Picture] = field(default_factory=Future)

    def wait(self) -> Picture:
        try:
            return self.answer.result(max(0, self.deadline - now()))
        except TimeoutError:
            return self.overdue()

    def overdue(self) -> Picture:
        return Picture(error=f"camera '{self.camera}' gave no picture in time.")


class Camera:
    """With `on_picture`, every frame goes there. Otherwise pictures are taken on request."""

    def __init__(self, name: str, settings: CameraSettings) -> None:
        self.name, self.settings, self._open = name, settings, driver_for(name, settings)
        self.on_picture: Callable[[Picture], None] | None = None
        self.trouble: str | None = f"Camera '{name}' is not connected yet."
        self.frames = self.lost = self.connections = 0
        self.events: deque[str] = deque(maxlen=1000)  # for the log
        self._requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._number: int | None = None
        self._arrived = self._emptied = self._checked = self._ready = 0.0
        self._triggered = -math.inf
        self._unclaimed = -math.inf  # by when the last frame had come that no part took
        self._early: list[tuple[float, Frame]] = []  # each with a time before which it was not here

    def request(self, since: float, seconds: float) -> Request:
        """`seconds` is how long there is for it, unless the camera's own limit is shorter."""
        early, limit = self.settings.early_ms / 1000, (self.settings.timeout_ms or math.inf) / 1000
        if early:  # a frame that comes much later may be the next part's early one
            spare = since - self._triggered - early if self.settings.timeout_ms else 0
            limit = min(limit, max(early, spare))
        self._triggered = since
        request = Request(self.name, since, since + min(seconds, limit), since + seconds)
        if trouble := self.trouble:
            request.answer.set_result(Picture(error=trouble))
        else:
            self._requests.put(request)
        return request

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, name=f"Camera {self.name}", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            thread.join(2 * GRACE)

    def _run(self) -> None:
        while not self._stop.is_set():
            device = None
            try:
                device = self._open(self.settings)
                self._serve(device)
            except Exception as error:  # each library has its own kinds
                self._report(f"Camera '{self.name}' is away: {cause_of(error)}")
            if device:
                with suppress(Exception):
                    device.close()
            self._stop.wait(RETRY)

    def _report(self, trouble: str) -> None:
        if trouble != self.trouble:
            logger.warning("%s", trouble)
            if self.trouble is None:
                self.events.append(trouble)
        self.trouble = trouble

    def lose(self, count: int, why: str) -> None:
        self.lost += count
        self.events.append(f"Camera '{self.name}' lost {count} frame(s): {why}.")

    def _serve(self, device: Device) -> None:
        while not self._requests.empty():  # their parts have moved on
            self._requests.get().answer.set_result(Picture(error=self.trouble))
        self._number, self._early = None, []
        self._arrived = self._checked = now()
        self._emptied = -math.inf
        self._recover()
        self.connections += 1
        logger.info("Camera '%s' is connected.", self.name)
        while not self._stop.is_set():
            if now() >= self._ready:
                self.trouble, self._ready = None, math.inf
            if self.on_picture:
                if frame := self._grab(device, IDLE):
                    self.on_picture(self._picture(frame))
                    self._arrived = now()
            elif (request := self._next_request()) and now() < request.until:
                self._answer(device, request)
                continue
            else:
                if request:
                    request.answer.set_result(request.overdue())
                self._empty(device)
                self._drop_early(now() - CHECK - self.settings.early_ms / 1000)
            self._check(device)

    def _recover(self) -> None:
        """A frame that was just dropped or missed may be the early one of a part that is yet to
        be triggered. That part is refused, or it would wait for the next one's frame in turn."""
        self._ready = now() + self.settings.early_ms / 1000

    def _next_request(self) -> Request | None:
        with suppress(queue.Empty):
            return self._requests.get(timeout=min(IDLE, self.settings.early_ms / 4000 or IDLE))
        return None

    def _check(self, device: Device) -> None:
        if now() - self._checked > CHECK:
            device.check()
            self._checked = now()
        if self.settings.trigger == "free" and now() - self._arrived > SILENCE:
            raise CameraError(f"it has sent no frame for {SILENCE:g} s.")

    def _grab(self, device: Device, seconds: float) -> Frame | None:
        if not (frame := device.grab(max(0, seconds))):
            return None
        self._arrived, self.frames = now(), self.frames + 1
        last = self._number
        if frame.pixels is None:
            self.lose(1, "it did not arrive whole")
            self._number = None
        else:
            self._number = frame.number
        if last and frame.number and 1 < frame.number - last < MOST_GAP:
            self.lose(frame.number - last - 1, "the camera's count skipped them")
        return frame

    def _empty(self, device: Device) -> None:
        """Of frames that came before any trigger, it keeps only those that `early_ms` allows."""
        trigger, started = self.settings.trigger, now()
        while True:
            asked = now()
            if not (frame := self._grab(device, 0)):
                break
            if trigger == "software":
                self.lose(1, "nothing had triggered it")
                raise CameraError("it sent a frame that nothing had triggered.")
            if trigger == "hardware":
                self._early.append((self._emptied, frame))
            if asked - started > GRACE:
                raise CameraError("it sends frames faster than they can be read.")
        self._emptied = asked

    def _drop_early(self, before: float) -> None:
        kept = [each for each in self._early if each[0] >= before]
        if count := len(self._early) - len(kept):
            self.lose(count, "no part was waiting for them")
            self._unclaimed = self._arrived
        self._early = kept

    def _answer(self, device: Device, request: Request) -> None:
        try:
            frame = self._take(device, request)
        except Exception as error:
            cause = cause_of(error)
            request.answer.set_result(Picture(error=f"camera '{self.name}' failed: {cause}"))
            raise
        if frame and now() <= request.until:
            request.answer.set_result(self._picture(frame))
            return
        request.answer.set_result(request.overdue())
        if self.settings.trigger != "free":  # it must not become the next part's picture
            self._report(f"Camera '{self.name}' gave no picture in time.")
            self.lose(1, "it came too late, or never")
            if not (frame or self._grab(device, GRACE)):
                raise CameraError("it was triggered, and sent no frame.")
            if self.settings.trigger == "software" and self._grab(device, ECHO):
                raise CameraError("it sent two frames for one trigger.")
            self._checked = self._unclaimed = now()
            self._recover()

    def _take(self, device: Device, request: Request) -> Frame | None:
        settings = self.settings
        self._empty(device)
        if settings.trigger == "software":
            device.trigger()
        elif settings.trigger == "hardware":
            return self._hardware_frame(device, request)
        else:  # a frame that arrives now was exposed some time ago
            fresh = min(request.until, now() + settings.delay_ms / 1000)
            while now() < fresh:
                self._grab(device, fresh - now())
            for _ in range(settings.skip):
                if not self._grab(device, request.until - now()):
                    return None
        return self._grab(device, request.until - now())

    def _hardware_frame(self, device: Device, request: Request) -> Frame | None:
        """Where it is unclear which frame is the part's, none is."""
        self._drop_early(request.since - self.settings.early_ms / 1000)
        early, self._early = self._early, []
        if len(early) == 1:
            return early[0][1]
        if early:
            return self._refuse(len(early), "they all came for one part")
        frame = self._grab(device, request.until - now())
        # The frame that came nearer to the trigger was probably the part's.
        if frame and request.since - self._unclaimed < now() - request.since:
            return self._refuse(
                1, "it may be the next part's. Raise early_ms, or trigger the camera later"
            )
        return frame

    def _refuse(self, count: int, why: str) -> Frame:
        self.lose(count, why)
        self._unclaimed = self._arrived
        return Frame(None)

    def _picture(self, frame: Frame) -> Picture:
        try:
            if frame.pixels is None:
                raise CameraError("its frame was late, not whole, or not surely this part's.")
            return Picture(frame.pixels(), name=frame.name)
        except (DHTError, ValueError) as error:  # as for a buffer that is too short
            return Picture(error=f"camera '{self.name}': {error}", name=frame.name)
