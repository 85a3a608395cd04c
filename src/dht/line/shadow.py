"""Shows logged images to candidate models, which decide nothing and hold up no part."""

import threading
import time
from collections import deque
from dataclasses import dataclass

from dht.core.result import Prediction
from dht.line.labels import resolve
from dht.line.pace import LOOK, Pace
from dht.line.product import LiveModel
from dht.line.worker import Worker
from dht.store.log import Log
from dht.store.records import StoredImage
from dht.store.shadows import Shadows

MOST_BYTES = 100_000_000  # of images that wait; past it, the oldest are skipped


@dataclass(frozen=True)
class Trial:
    candidate: LiveModel
    inspection: int
    live: Prediction
    image: StoredImage


class ShadowRunner:
    def __init__(self, log: Log, pace: Pace) -> None:
        self.log, self.pace, self.results = log, pace, Shadows(log.db)
        self.worker = Worker("Running the shadow models", self.step, 1)
        self.skipped = 0
        self._waiting: deque[Trial] = deque()
        self._bytes, self._lock = 0, threading.Lock()
        self._seconds = 0.0  # that a trial takes

    def offer(self, trial: Trial) -> None:
        with self._lock:
            self._waiting.append(trial)
            self._bytes += len(trial.image.content)
            while self._bytes > MOST_BYTES and len(self._waiting) > 1:
                self._take()
                self.skipped += 1
        self.worker.wake()

    def _take(self) -> Trial:
        trial = self._waiting.popleft()
        self._bytes -= len(trial.image.content)
        return trial

    def step(self) -> None:
        """One trial, if there is room for it before the next part."""
        if self._waiting and self.pace.has_room(self._seconds):
            with self._lock:
                trial = self._take()
            started = time.perf_counter()
            self._run(trial)
            self._seconds += (time.perf_counter() - started - self._seconds) / 2
        elif self._waiting:
            time.sleep(LOOK)
        if self._waiting:
            self.worker.wake()

    def _run(self, trial: Trial) -> None:
        candidate, number, live = trial.candidate, trial.inspection, trial.live
        result = candidate.model.predict_one(trial.image.content, live.image, candidate.modes[-1])
        is_same = result.decision == live.decision and (
            live.decision == "pass"
            or result.label == resolve(live.label or "", candidate.model.manifest)
        )
        with self.log.db.transaction():
            self.results.add(number, candidate.model.hash, result)
            is_queued = not is_same and self.results.queue(number)
            if is_queued and not self.log.images.pin(number, pinned=True):
                self.log.images.add(number, trial.image, pinned=True)
