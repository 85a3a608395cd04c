"""The handshake, whichever protocol carries it. docs/plc.md describes it for a PLC's programmer.

All state changes under one lock, and every read first applies the deadline and the watchdog. So no
slow or stuck thread can make a result appear late, and no read can see half of a change.
"""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum

from dht.core.result import Decision

CODES: dict[Decision, int] = {"pass": 1, "reject": 2, "review": 3, "error": 4}  # 0 is no result
BEAT = 0.1  # seconds between the heartbeat's steps
HOLD = 2.0  # seconds for which a silent connection keeps the sole right to write


class Fault(IntEnum):
    NONE = 0
    CAMERA = 1
    LOG = 2
    DEADLINE = 3
    PRODUCT = 4
    PART_NUMBER = 5
    SEQUENCE = 6
    IMAGE = 7
    OUT_OF_STEP = 8
    STATION = 9


CAUSES = {
    Fault.CAMERA: "a camera is not ready.",
    Fault.LOG: "the log cannot be written.",
    Fault.DEADLINE: "the result missed its deadline.",
    Fault.PRODUCT: "no product has the number that the PLC sent.",
    Fault.PART_NUMBER: "the part number is 0, or the same as the last part's.",
    Fault.SEQUENCE: "the PLC did not keep to the handshake, or gave up on the part.",
    Fault.IMAGE: "an image could not be judged.",
    Fault.OUT_OF_STEP: "the trigger may be an old one: the PLC has to write trigger = 0 first.",
    Fault.STATION: "the station is stopping, has failed, or is still busy with an earlier part.",
}


@dataclass(frozen=True)
class Inputs:
    """What the PLC writes."""

    trigger: int = 0
    acknowledge: int = 0
    product: int = 0
    part: int = 0
    heartbeat: int = 0


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    fault: Fault = Fault.NONE
    defect: int = 0  # the number that the station file gives the class
    regions: int = 0


@dataclass(eq=False)
class Cycle:
    part: int
    product: int
    started: float
    deadline: float
    verdict: Verdict | None = None  # set once


@dataclass(frozen=True)
class Outputs:
    """What the PLC reads."""

    heartbeat: int
    ready: bool
    busy: bool
    fault: Fault  # why it is not ready
    part: int = 0
    product: int = 0
    verdict: Verdict | None = None

    def result(self) -> list[int]:
        """Done, decision, product, fault, class and regions: all 0 until there is a result."""
        if not (verdict := self.verdict):
            return [0] * 6
        details = verdict.fault, verdict.defect, min(verdict.regions, 32767)
        return [1, CODES[verdict.decision], self.product, *map(int, details)]


@dataclass(frozen=True)
class Client:
    address: str
    connection: object


class Handshake:
    """`fault_for` says at once what, if anything, keeps a product from being inspected."""

    def __init__(
        self,
        deadline: float,
        watchdog: float,
        fault_for: Callable[[int], Fault],
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.deadline, self.watchdog, self.fault_for, self.now = (
            deadline,
            watchdog,
            fault_for,
            clock,
        )
        self.inputs = Inputs()
        self.refused: deque[Cycle] = deque(maxlen=10_000)  # triggers that no work was started for
        self.on_change: Callable[[], object] = lambda: None
        self._changed = threading.Condition()
        self._shown: Cycle | None = None  # from its trigger until it is acknowledged
        self._waiting: Cycle | None = None  # for `take`
        self._working: Cycle | None = None
        self._is_in_step = self._is_closed = False
        self._last_part = 0
        self._owner, self._owned_until = Client("", None), 0.0
        self._last_beat: float | None = None  # of the PLC's heartbeat, while it has one

    def read(self) -> Outputs:
        with self._changed:
            now, cycle, inputs = self._expire(), self._shown, self.inputs
            fault = self._fault(inputs.product)
            fault = Fault.NONE if fault == Fault.PRODUCT else fault  # the trigger may bring another
            is_idle = not (cycle or inputs.trigger or inputs.acknowledge)
            is_busy = bool(cycle and not cycle.verdict)
            outputs = Outputs(int(now / BEAT) % 32768, is_idle and not fault, is_busy, fault)
            if cycle and cycle.verdict:
                return replace(
                    outputs, part=cycle.part, product=cycle.product, verdict=cycle.verdict
                )
            return outputs

    def write(self, client: Client, **values: int) -> bool:
        """Some fields of `Inputs`, all at once. False if another connection is in charge."""
        with self._changed:
            now, owner = self._expire(), self._owner
            if client != owner and now < self._owned_until:
                return False
            if client.address != owner.address:
                self._fall_out_of_step()
                self.inputs = Inputs()
            self._owner, self._owned_until = client, now + HOLD
            old, new = self.inputs, replace(self.inputs, **values)
            self.inputs = new
            if new.heartbeat != old.heartbeat:
                self._last_beat = now
            if values.get("trigger") == 0:
                self._is_in_step = True
            # Another number under the same trigger is another part, whose edge got lost.
            is_other = (new.part, new.product) != (old.part, old.product)
            if new.trigger and (is_other or not old.trigger):
                self._start(now, is_orderly=not (old.trigger or new.acknowledge or self._shown))
            if new.acknowledge:
                self._withdraw(Fault.SEQUENCE)
        self.on_change()
        return True

    def leave(self, client: Client) -> None:
        with self._changed:
            if client == self._owner:
                self._owned_until = 0

    def take(self, seconds: float) -> Cycle | None:
        """The next part to inspect. It must be given to `finish`."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting, seconds)
            cycle, self._waiting = self._waiting, None
            return cycle

    def verdict_of(self, cycle: Cycle) -> Verdict | None:
        """The error that it has been given meanwhile, if it is no longer open."""
        with self._changed:
            self._expire()
            return cycle.verdict

    def finish(self, cycle: Cycle, verdict: Verdict) -> Verdict:
        """Returns the verdict that stands, which is an error if this one comes too late."""
        with self._changed:
            self._expire()
            cycle.verdict, self._working = cycle.verdict or verdict, None
        self.on_change()
        return cycle.verdict

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._fail(Fault.STATION)
            if self._waiting:
                self.refused.append(self._waiting)
            self._waiting = None
        self.on_change()

    def _start(self, now: float, *, is_orderly: bool) -> None:
        part, product = self.inputs.part, self.inputs.product
        self._withdraw(Fault.SEQUENCE)
        cycle = self._shown = Cycle(part, product, now, now + self.deadline)
        if self._is_in_step and not is_orderly:
            fault = Fault.SEQUENCE
        elif self._is_in_step and part in (0, self._last_part):
            fault = Fault.PART_NUMBER
        else:
            fault = self._fault(product)
        self._last_part = part
        if fault:
            self._fail(fault)
            self.refused.append(cycle)
        else:
            self._waiting = self._working = cycle
            self._changed.notify()

    def _fault(self, product: int) -> Fault:
        if self._is_closed or (self._working and self._working.verdict):
            return Fault.STATION
        return self.fault_for(product) if self._is_in_step else Fault.OUT_OF_STEP

    def _expire(self) -> float:
        now = self.now()
        if self._shown and now > self._shown.deadline:
            self._fail(Fault.DEADLINE)
        if self._last_beat is not None and now - self._last_beat > self.watchdog:
            self._fall_out_of_step()
        return now

    def _fall_out_of_step(self) -> None:
        self._is_in_step, self._last_beat = False, None
        self._withdraw(Fault.OUT_OF_STEP)

    def _fail(self, fault: Fault) -> None:
        if self._shown and not self._shown.verdict:
            self._shown.verdict = Verdict("error", fault)

    def _withdraw(self, fault: Fault) -> None:
        self._fail(fault)
        self._shown = None
