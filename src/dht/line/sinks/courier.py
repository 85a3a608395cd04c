"""Takes logged results to one sink, on a thread of its own, so that a slow sink delays nothing."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from dht.core.result import Decision
from dht.line.severity import worst
from dht.line.sinks import Delivery, Sink
from dht.line.worker import Worker, cause_of, report
from dht.store.log import Log
from dht.store.records import Inspection

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30  # seconds before a delivery is tried again
LAST_CALL = 3  # seconds that a sink gets at a stop; the rest waits in the log


@dataclass(frozen=True)
class Retry:
    pause: float
    due: float


class Courier:
    """`views` names each product's views, where it has any."""

    def __init__(
        self, log: Log, source: str, sink: Sink, views: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        self._views = views or {}
        self.log, self.sink, self._queue = log, sink, (source, sink.name)
        self.worker = Worker(f"Delivering to '{sink.name}'", self.deliver, 0.2)
        self._retries: dict[int, Retry] = {}
        self._deadline, self._quiet_until = math.inf, 0.0

    def add(self, number: int) -> None:
        self.log.deliveries.add(*self._queue, number)

    def deliver(self) -> None:
        for number, progress in self.log.deliveries.pending(*self._queue):
            if time.monotonic() > self._deadline:
                return
            if self._send(number, progress):
                self.log.deliveries.finish(*self._queue, number)
            elif self.sink.in_order:
                return

    def _send(self, number: int, progress: str | None) -> bool:
        retry = self._retries.get(number)
        if retry and time.monotonic() < retry.due:
            return False
        save = partial(self.log.deliveries.save_progress, *self._queue, number)
        try:
            if inspection := self.log.inspections.get(number):
                self.sink.send(Delivery(inspection, progress, save, self._of_part(inspection)))
        except Exception as error:
            pause = min(LONGEST_PAUSE, 2 * retry.pause) if retry else FIRST_PAUSE
            self._retries[number] = Retry(pause, time.monotonic() + pause)
            if time.monotonic() >= self._quiet_until:  # one speaks for all that wait
                self._quiet_until = self._retries[number].due
                what = f"Result {number} did not reach '{self.sink.name}' ({cause_of(error)})"
                report(f"{what}. Trying again in {pause:g} s.", error)
            return False
        self._retries.pop(number, None)
        return True

    def _of_part(self, inspection: Inspection) -> Decision | None:
        """One view of several that came alone does not speak for its part."""
        if decisions := self.log.deliveries.decisions_in(inspection.tags.cycle):
            return worst(decisions)
        product = (inspection.product or "").partition("/")[0]
        return None if len(self._views.get(product, ())) > 1 else inspection.decision

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with self.worker.running():
                try:
                    yield
                finally:
                    self._deadline = time.monotonic() + LAST_CALL
        finally:
            self.worker.attempt()  # for what was logged since its last round
