"""From a PLC's trigger to its verdict. Only a result that is in the log can read as a pass."""

import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import replace

from dht.core.errors import DHTError
from dht.core.result import Prediction
from dht.data.names import match
from dht.line.cameras.camera import Camera, Picture
from dht.line.cameras.pixels import file_of
from dht.line.inspector import Capture, Inspector, refusal_of
from dht.line.parts import in_new_cycle, judge_part
from dht.line.plc.handshake import CAUSES, Cycle, Fault, Verdict
from dht.line.plc.link import Link, Server
from dht.line.severity import worst
from dht.line.station.file import StationFile
from dht.store.database import LogError
from dht.store.records import Judgement, Tags

logger = logging.getLogger("dht")
STALE = 3.0  # seconds after which the last check of the log no longer counts


def capture_of(picture: Picture, tags: Tags = Tags()) -> Capture:  # noqa: B008 (frozen)
    """The log's image is not compressed, since the part would have to wait for that."""
    if picture.pixels is None:
        return Capture(b"", picture.name, tags, error=picture.error)
    content, _ = file_of(picture.pixels, compressed=False)
    return Capture(content, picture.name, tags, picture.pixels)


class Cycles:
    def __init__(
        self, file: StationFile, inspector: Inspector, cameras: Mapping[str, Camera], server: Server
    ) -> None:
        assert file.plc
        self.file, self.inspector, self.cameras = file, inspector, cameras
        self.link = Link(server, file.plc, self.fault_for, self.inspect)
        self.handshake = self.link.handshake
        self.names = {product.number: name for name, product in file.products.items()}
        self.verdicts: Counter[tuple[str, Fault]] = Counter()  # as the PLC got them
        self.seconds: deque[float] = deque(maxlen=1000)  # of the last parts, from trigger to result
        self._unlogged: deque[list[Judgement]] = deque(maxlen=10_000)
        self._overruled: deque[str] = deque(maxlen=1000)
        self._counting, self._last_fault = threading.Lock(), Fault.NONE
        self._fault, self._checked = Fault.STATION, -math.inf

    def fault_for(self, product: int) -> Fault:
        name = self.names.get(product)
        if fault := self._fault or (time.perf_counter() - self._checked > STALE and Fault.LOG):
            return fault
        if any(
            self.cameras[view].trouble
            for view in self.inspector.views.get(name or "", self.cameras)
        ):
            return Fault.CAMERA
        return Fault.NONE if name else Fault.PRODUCT

    def inspect(self, cycle: Cycle) -> None:
        name, seconds = self.names[cycle.product], cycle.deadline - cycle.started
        with self.inspector.pace.part():
            views = self.inspector.views[name]
            requests = [self.cameras[view].request(cycle.started, seconds) for view in views]
            captures = {each.camera: capture_of(each.wait()) for each in requests}
            judgements = judge_part(self.inspector, name, captures, self._tags(cycle))
            verdict = self._verdict(name, judgements, any(c.error for c in captures.values()))
            logged = self._log(cycle, judgements, verdict)
            final = self.handshake.finish(cycle, logged)
        self.seconds.append(time.perf_counter() - cycle.started)
        self._count(cycle, final)
        if final.decision != logged.decision:
            self._overruled.append(
                f"Part {cycle.part} is logged as '{logged.decision}', but the PLC got an error: "
                f"{CAUSES[final.fault]}"
            )

    def _count(self, cycle: Cycle, verdict: Verdict) -> None:
        with self._counting:
            self.verdicts[verdict.decision, verdict.fault] += 1
            last, self._last_fault = self._last_fault, verdict.fault
        if verdict.fault not in (Fault.NONE, last):
            logger.warning("Part %d got an error: %s", cycle.part, CAUSES[verdict.fault])

    def _tags(self, cycle: Cycle) -> Tags:
        return in_new_cycle(Tags(str(cycle.part), self.file.lot, self.file.name))

    def _verdict(self, name: str, judgements: list[Judgement], is_unseen: bool) -> Verdict:
        results = [each.result for each in judgements]
        decision = worst(each.decision for each in results)
        if decision == "error":
            return Verdict(decision, Fault.CAMERA if is_unseen else Fault.IMAGE)
        deciding = (each for each in results if each.decision == decision)
        label = max(deciding, key=lambda each: each.defect_score or 0).label or ""
        numbers = self.file.products[name].classes
        regions = sum(len(each.regions or ()) for each in results)
        return Verdict(decision, Fault.NONE, numbers.get(match(label, numbers) or "", 0), regions)

    def _log(self, cycle: Cycle, judgements: list[Judgement], verdict: Verdict) -> Verdict:
        """Returns the verdict that the log holds. A part that the PLC has had an error for
        meanwhile is logged as that error."""
        logged = verdict

        def amend(judgement: Judgement) -> Judgement:
            nonlocal logged
            if given := self.handshake.verdict_of(cycle):
                logged = given
            return _failed(judgement, given.fault) if given else judgement

        try:
            self.inspector.record_all(judgements, amend=amend)
        except LogError:
            self._fault = Fault.LOG
            self._unlogged.append([_failed(each, Fault.LOG) for each in judgements])
            return Verdict("error", Fault.LOG)
        return logged

    def keep_up(self) -> None:
        """Checks the log and the engine, and logs what is owed. Not on the parts' own thread."""
        while self.handshake.refused:
            self._unlogged.append([self._refusal(self.handshake.refused.popleft())])
        try:
            self.inspector.check_ready()
            while self._unlogged:
                self.inspector.record_all(self._unlogged[0])
                self._unlogged.popleft()
            while self._overruled:
                self.inspector.log.events.add(self.file.name, "plc", self._overruled[0])
                self._overruled.popleft()
        except DHTError as error:
            self._fault = Fault.LOG if isinstance(error, LogError) else Fault.STATION
        else:
            self._fault, self._checked = Fault.NONE, time.perf_counter()

    def _refusal(self, cycle: Cycle) -> Judgement:
        fault = cycle.verdict.fault if cycle.verdict else Fault.STATION
        self._count(cycle, Verdict("error", fault))
        cause = CAUSES[fault] + f" It sent {cycle.product}." * (fault == Fault.PRODUCT)
        judgement = refusal_of(cause, self._tags(cycle))
        return replace(judgement, product=self.names.get(cycle.product, ""))

    def troubles(self) -> Iterator[str]:
        if self._fault == Fault.STATION:
            yield "The station is not ready for parts. Its output gives the cause."


def _failed(judgement: Judgement, fault: Fault) -> Judgement:
    result = judgement.result
    if result.error:
        return judgement
    cause = f"{CAUSES[fault]} The model's decision was '{result.decision}'."
    return replace(judgement, result=Prediction.failed(result.image, cause), image=None)
