"""The hot folder: each picture that arrives in it gets exactly one result."""

import threading
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from dht.core.parallel import cores, ordered_map
from dht.data.decode import decode, read_file
from dht.data.survey import digest_of
from dht.line.inspector import Capture, Inspector, UnknownModelError, failure_of, refusal_of
from dht.line.sinks.sort import Sorter
from dht.line.sources.arrivals import Arrivals, Waiting
from dht.line.worker import Worker
from dht.store.files import FileAccount, FileEntry, Stamp, checksum_of
from dht.store.records import Inspection, Judgement, Tags

POLL, SETTLE = 0.1, 0.25  # seconds between looks, and without change before a file is read
COARSE_TIME = 2.5  # seconds in which a file system such as FAT may not show a change
MOST_FILES, BUSY = 200, 0.5  # files between looks, and the seconds that they should take
MOST_ATTEMPTS = 3  # deaths of the program while it reads one file
UNFILLED = bytes(1024)  # the end of a file that was made at full length and is still being filled


@dataclass(frozen=True)
class Reading:
    digest: str
    checksum: str
    outcome: Judgement | FileEntry  # the entry, where this picture has had its result


class HotFolder:
    """`wait` is the seconds after which a file that stays incomplete is an error.

    Without a `product`, each file's first folder names its own.
    """

    def __init__(
        self,
        inspector: Inspector,
        account: FileAccount,
        wait: float,
        tags: Tags,
        product: str | None = None,
    ) -> None:
        self.inspector, self.account, self.wait, self.tags = inspector, account, wait, tags
        self.product = product
        sorters = {each: each.sink for each in inspector.couriers if isinstance(each.sink, Sorter)}
        self._sorting = [each for each, sorter in sorters.items() if sorter.account is account]
        self.arrivals = Arrivals(account.named, [s.into for s in sorters.values()], self._is_known)
        self._attempts = account.attempts()
        self._to_check: dict[str, float] = {}  # when to read a judged file once more
        self._pause, self._batch, self._stop = 0.0, 4 * cores(), threading.Event()

    def run(self, stop: threading.Event) -> None:
        """While the log cannot be written, files wait where they are."""
        self._stop, worker = stop, Worker(f"Watching {self.arrivals.folder}", self.step, POLL)
        while not stop.wait(1 if worker.trouble else self._pause):
            worker.attempt()
            self.inspector.check_workers()

    def step(self) -> None:
        started = time.monotonic()
        self.arrivals.look()
        self._record_missed()
        now, waiting = time.monotonic(), self.arrivals.waiting
        self._check_again(now)
        ready = [
            path
            for path, file in waiting.items()
            if now - file.since >= (self.wait if file.is_incomplete else min(SETTLE, self.wait))
        ]
        self._attempts = {path: n for path, n in self._attempts.items() if path in waiting}
        # Listing a large or distant folder should not take up a whole core.
        self._pause = 0 if len(ready) > self._batch else max(POLL, 2 * (now - started))
        # A file that was being read when the program died is read alone, to see if it is to blame.
        for path in [path for path in ready if path in self._attempts]:
            self._inspect([path])
        fresh = [path for path in ready if path in waiting and path not in self._attempts]
        self._inspect(batch := fresh[: self._batch])
        if batch:  # slow images come in smaller batches, since no overwriting is seen meanwhile
            share = max(BUSY, 4 * (now - started)) / max(time.monotonic() - now, 1e-3)
            self._batch = min(MOST_FILES, max(4 * cores(), int(share * len(batch))))

    def _inspect(self, paths: list[str]) -> None:
        if not paths or self._stop.is_set():
            return
        attempts = self._attempts
        self.account.save_attempts(attempts | {path: attempts.get(path, 0) + 1 for path in paths})
        try:
            with closing(ordered_map(self._read, paths)) as readings:  # type: ignore[type-var]
                for path, reading in zip(paths, readings, strict=True):
                    if reading:
                        self._record(path, reading)
                    if self._stop.is_set():
                        break
        finally:
            self.account.save_attempts(attempts)

    def _read(self, path: str) -> Reading | None:
        """None if the file should be given more time."""
        file = self.arrivals.waiting[path]
        capture = self._capture(path)
        is_whole = capture.pixels is not None and not capture.content.endswith(UNFILLED)
        if not is_whole and time.monotonic() - file.since < self.wait:
            file.is_incomplete = True
            return None
        checksum = checksum_of(capture.content)
        digest = checksum if capture.pixels is None else digest_of(capture.pixels)
        if file.stamp.size and not capture.content:  # unread, so only its stamp tells it apart
            digest = f"unread {file.stamp.size} {file.stamp.modified}"
        entry = self._earlier(path, file, capture, digest, checksum)
        capture, names = self._placed(path, capture)
        try:
            live = self.inspector.model_for(capture, *names)
        except UnknownModelError as error:
            if entry and entry.decision == "error":
                return Reading(digest, checksum, entry)
            refusal = refusal_of(f"{path} is not judged: {error}", capture.tags, name=path)
            return Reading(digest, checksum, refusal)
        if entry and self._is_for(entry, live.product):
            return Reading(digest, checksum, entry)
        return Reading(digest, checksum, self.inspector.judge(capture, live, "throughput"))

    def _is_for(self, entry: FileEntry, product: str) -> bool:
        """Where folders choose the model, a file that has changed folder may need another."""
        if self.product and len(self.inspector.products) == 1:
            return True
        earlier = self.inspector.log.inspections.get(entry.inspection)
        return not earlier or earlier.product in (None, product)

    def _placed(self, path: str, capture: Capture) -> tuple[Capture, Sequence[str]]:
        """With the view, and the product's name if any, that its folders give it."""
        folders = Path(path).relative_to(self.account.named).parts[:-1]
        names, below = ([self.product], folders) if self.product else (folders[:1], folders[1:])
        if names and below and len(self.inspector.views.get(names[0], ())) > 1:
            capture = replace(capture, tags=replace(self.tags, view=self.tags.view or below[0]))
        return capture, names

    def _capture(self, path: str) -> Capture:
        capture = Capture(b"", path, self.tags)
        if self._attempts.get(path, 0) >= MOST_ATTEMPTS:
            cause = f"the program died {MOST_ATTEMPTS} times while reading it"
            return replace(capture, error=f"{path} is not judged: {cause}. It may be too large.")
        try:
            capture = replace(capture, content=read_file(Path(path)))
            return replace(capture, pixels=decode(capture.content, path))
        except Exception as error:
            message = failure_of(path, error)
            return replace(capture, error=message if path in message else f"{path} {message}")

    def _earlier(
        self, path: str, file: Waiting, capture: Capture, digest: str, checksum: str
    ) -> FileEntry | None:
        """The picture has had its result if its file was only renamed or touched, or was an error
        and has grown without becoming readable."""
        entries = list(self.account.moved(file.stamp))
        if (here := self.account.at(path)) and (
            file.was_here or here.stamp.modified == file.stamp.modified
        ):
            entries.insert(0, here)
        for entry in entries:
            if entry.digest == digest or (capture.content and entry.checksum == checksum):
                return entry
            if capture.error and entry.digest == checksum_of(capture.content[: entry.stamp.size]):
                return entry
        return None

    def _record(self, path: str, reading: Reading) -> None:
        stamp, outcome = self.arrivals.waiting[path].stamp, reading.outcome
        if Stamp.of(path) != stamp:  # the bytes that were read may be of two pictures
            return

        def enter(number: int) -> None:
            self.account.put(number, path, stamp, reading.digest, reading.checksum)

        def enter_new(inspection: Inspection) -> None:
            enter(inspection.id)
            for courier in self._sorting:
                courier.add(inspection.id)

        if isinstance(outcome, Judgement):
            self.inspector.record(outcome, enter_new)
            if stamp.modified % 10**9 == 0:
                self._to_check[path] = time.monotonic() + COARSE_TIME
        else:
            if outcome.source != self.account.source:
                self.account.take_deliveries(outcome)
            enter(outcome.inspection)
            self._sort(outcome)
        self.arrivals.settle(path)
        self._attempts.pop(path, None)

    def _check_again(self, now: float) -> None:
        for path in [path for path, due in self._to_check.items() if due <= now]:
            del self._to_check[path]
            if stamp := self.arrivals.done.pop(path, None):
                self.arrivals.waiting[path] = Waiting(stamp, now, True, {}, may_be_judged=True)

    def _is_known(self, path: str, stamp: Stamp) -> bool:
        entry = self.account.at(path)
        if not (entry and entry.stamp.matches(stamp)):
            return False
        self._sort(entry)
        return True

    def _sort(self, entry: FileEntry) -> None:
        """It may have been judged before there was a --sort, or under another name."""
        for courier in self._sorting if entry.decision != "error" else ():
            courier.add(entry.inspection)

    def _record_missed(self) -> None:
        while missed := self.arrivals.missed:
            self.inspector.log.events.add(self.account.source, "missed", missed[0])
            missed.popleft()
