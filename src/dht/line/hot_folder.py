"""Watches a folder by listing it, which works on network shares, where events get lost."""

import hashlib
import logging
import shutil
import threading
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from dht.core.errors import ImageError
from dht.core.parallel import ordered_map
from dht.core.result import Prediction
from dht.data.decode import decode, read_file
from dht.data.files import is_image, walk
from dht.data.survey import digest_of
from dht.line.ledger import Ledger, Stamp
from dht.line.slot import Slot
from dht.runtime.model import Model
from dht.store.log import Tags

logger = logging.getLogger("dht")
POLL, SETTLE = 0.1, 0.25  # seconds between looks, and without change before a file is read
AT_ONCE = 200  # files between looks
UNFILLED = bytes(1024)  # the end of a file that was made at full length and is still being filled


@dataclass
class Waiting:
    stamp: Stamp
    since: float
    was_here: bool  # it changed in place, rather than arrived
    is_incomplete: bool = False


@dataclass(frozen=True)
class Reading:
    content: bytes
    digest: str  # of the pixels; or, where they could not be decoded, of the bytes
    result: Prediction


def _bytes_digest(content: bytes) -> str:
    return "bytes " + hashlib.sha256(content).hexdigest()


class HotFolder:
    def __init__(
        self, slot: Slot, folder: Path, ledger: Ledger, wait: float, tags: Tags, sort: Path | None
    ) -> None:
        self.slot, self.folder, self.ledger = slot, folder, ledger
        self.wait, self.tags, self.sort = wait, tags, sort
        self.done: dict[str, Stamp] = {}
        self.waiting: dict[str, Waiting] = {}
        self.has_looked, self.trouble, self.pause = False, "", 0.0

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(self.pause):
            self.step()

    def step(self) -> None:
        started = time.monotonic()
        self._look()
        now, model = time.monotonic(), self.slot.model
        ready = [
            path
            for path, file in self.waiting.items()
            if now - file.since >= (self.wait if file.is_incomplete else min(SETTLE, self.wait))
        ][:AT_ONCE]
        # Listing a large or distant folder should not take up a whole core.
        self.pause = 0 if len(ready) == AT_ONCE else max(POLL, 2 * (now - started))
        for path, reading in zip(
            ready, ordered_map(lambda p: self._read(p, model), ready), strict=True
        ):
            if reading:
                self._account(path, reading, model)

    def _warn(self, message: str) -> None:
        if message != self.trouble:
            logger.warning("%s", message)
        self.trouble = message

    def _look(self) -> None:
        present, apart = {}, [self.sort] if self.sort else []
        for path in filter(
            is_image,
            walk(
                self.folder, apart, lambda e: self._warn(f"Cannot list {e.filename}: {e.strerror}.")
            ),
        ):
            try:
                present[path] = Stamp.of(path)
            except OSError:  # gone again
                continue
        before, self.done = self.done, {}
        waited, self.waiting = self.waiting, {}
        for path, stamp in present.items():
            if before.get(path) == stamp:
                self.done[path] = stamp
            elif (file := waited.get(path)) and file.stamp == stamp:
                self.waiting[path] = file
            elif (row := self.ledger.last_at(path)) and (row["size"], row["modified"]) == (
                stamp.size,
                stamp.modified,
            ):
                self._finish(path, stamp, row["decision"])
            else:
                was_here = file.was_here if file else path in before or not self.has_looked
                self.waiting[path] = Waiting(stamp, time.monotonic(), was_here)
        self.has_looked = True

    def _read(self, path: str, model: Model) -> Reading | None:
        """None if the file should be given more time."""
        file, content = self.waiting[path], b""
        is_overdue = time.monotonic() - file.since >= self.wait
        try:
            content = read_file(Path(path))
            pixels = decode(content, path)
        except ImageError as error:
            file.is_incomplete = True
            failure = Prediction.failed(
                path, str(error) if content else f"{path} is empty or unreadable."
            )
            return Reading(content, _bytes_digest(content), failure) if is_overdue else None
        if content.endswith(UNFILLED) and not is_overdue:
            file.is_incomplete = True
            return None
        try:
            return Reading(content, digest_of(pixels), model.score(pixels, path, "throughput"))
        except ImageError as error:
            return Reading(content, digest_of(pixels), Prediction.failed(path, str(error)))

    def _account(self, path: str, reading: Reading, model: Model) -> None:
        file = self.waiting[path]
        try:
            if Stamp.of(path) != file.stamp:
                return
        except OSError:  # renamed, or the share is down
            return
        # It has had its result if it was only renamed, touched, or finished after its error.
        row = self.ledger.renamed(file.stamp) or (
            self.ledger.last_at(path) if file.was_here else None
        )
        if row and row["digest"] in (reading.digest, _bytes_digest(reading.content[: row["size"]])):
            self.ledger.restamp(row, path, file.stamp, reading.digest)
            decision = row["decision"]
        else:
            self.ledger.enter(
                model, reading.result, reading.content, self.tags, file.stamp, reading.digest
            )
            decision = reading.result.decision
        del self.waiting[path]
        self._finish(path, file.stamp, decision)

    def _finish(self, path: str, stamp: Stamp, decision: str) -> None:
        """Errors stay where they are: their writer may not be done."""
        self.done[path] = stamp
        if self.sort is None or decision == "error":
            return
        wanted = self.sort / decision / Path(path).relative_to(self.folder)
        names = (wanted.with_stem(f"{wanted.stem}-{n}") if n > 1 else wanted for n in count(1))
        try:
            wanted.parent.mkdir(parents=True, exist_ok=True)
            if Stamp.of(path) == stamp:
                shutil.move(path, next(name for name in names if not name.exists()))
                self.ledger.forget(path)
                del self.done[path]
        except OSError as error:
            self._warn(f"{path} stays unsorted until the next start: {error.strerror}.")
