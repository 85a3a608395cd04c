"""Follows the files of a folder by listing it, which works on network shares, where events get
lost."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dht.data.files import is_image, walk
from dht.store.files import Stamp

logger = logging.getLogger("dht")
BLOCKS, BLOCK_BYTES = 16, 512  # of a file, to tell whether it is being filled or was overwritten
PATCHED_BYTES = 8  # a writer may go back to put a length or an offset into its header
type Excerpt = dict[int, bytes]  # by offset


@dataclass
class Waiting:
    """A file that has yet to get its result."""

    stamp: Stamp
    since: float  # when it last changed
    was_here: bool  # it changed in place, rather than arrived
    excerpt: Excerpt  # empty for one that lay here at the start
    may_be_judged: bool = False  # it may only have been touched or renamed since its result
    is_incomplete: bool = False


class Arrivals:
    """`is_known` says whether a file has had its result."""

    def __init__(
        self, folder: Path, apart: Iterable[Path], is_known: Callable[[str, Stamp], bool]
    ) -> None:
        self.folder, self.apart, self.is_known = folder, list(apart), is_known
        self.missed: deque[str] = deque()  # of pictures that were seen, and gone before a result
        self.done: dict[str, Stamp] = {}
        self.waiting: dict[str, Waiting] = {}
        self._gone: dict[str, Waiting] = {}  # at the last look, which may have met a rename
        self._has_looked, self._unlisted = False, set[str]()

    def settle(self, path: str) -> None:
        self.done[path] = self.waiting.pop(path).stamp

    def look(self) -> None:
        present = self._list()
        done, waiting, missed = {}, {}, []
        for path, stamp in present.items():
            before, file = self.done.get(path), self.waiting.get(path) or self._gone.get(path)
            if file and file.stamp == stamp:
                waiting[path] = file
            elif not file and (before == stamp if before else self.is_known(path, stamp)):
                done[path] = stamp
            elif self._has_looked or Stamp.of(path):  # or else an earlier run's, just sorted away
                if file and not file.may_be_judged and _was_overwritten(path, file, stamp):
                    missed.append(f"{path} was overwritten before it could be judged.")
                was_here = file.was_here if file else bool(before) or not self._has_looked
                excerpt = _excerpt(path, _offsets(stamp.size)) if self._has_looked else {}
                may_be_judged = before is not None and _same_file(before, stamp)
                waiting[path] = Waiting(stamp, time.monotonic(), was_here, excerpt, may_be_judged)
        gone = {path: file for path, file in self._gone.items() if path not in present}
        unseen = {  # while their folder cannot be listed, they may still be there
            path: gone.pop(path)
            for path in list(gone)
            if any(map(Path(path).is_relative_to, self._unlisted))
        }
        missed += [
            f"{path} was removed before it could be judged." for path in _removed(gone, present)
        ]
        self._gone = unseen | {p: file for p, file in self.waiting.items() if p not in present}
        self.done, self.waiting, self._has_looked = done, waiting, True
        for message in missed:
            logger.warning("%s", message)
            self.missed.append(message)

    def _list(self) -> dict[str, Stamp]:
        errors: list[OSError] = []
        paths = filter(is_image, walk(self.folder, self.apart, errors.append))
        present = {path: stamp for path in paths if (stamp := Stamp.of(path))}
        for error in errors:
            if str(error.filename) not in self._unlisted:
                logger.warning("Cannot list %s: %s.", error.filename, error.strerror)
        self._unlisted = {str(error.filename) for error in errors}
        return present


def _same_file(one: Stamp, other: Stamp) -> bool:
    return (one.size, one.modified) == (other.size, other.modified)


def _removed(gone: dict[str, Waiting], present: dict[str, Stamp]) -> Iterator[str]:
    """Those that held something unjudged, and are not here under another name."""
    if not gone:
        return
    by_inode = {stamp.inode: path for path, stamp in present.items()}
    times = {(stamp.size, stamp.modified) for stamp in present.values()}
    for path, file in gone.items():
        stamp, other = file.stamp, by_inode.get(file.stamp.inode)  # inodes are used again
        is_here = (stamp.size, stamp.modified) in times or (
            other and not _was_overwritten(other, file, present[other])
        )
        if stamp.size and not file.may_be_judged and not is_here:
            yield path


def _offsets(size: int) -> range:
    return range(0, size, max(BLOCK_BYTES, size // BLOCKS))


def _excerpt(path: str, offsets: Iterable[int]) -> Excerpt:
    try:
        with Path(path).open("rb", buffering=0) as file:
            return {file.seek(offset): file.read(BLOCK_BYTES) for offset in offsets}
    except OSError:
        return {}


def _was_overwritten(path: str, file: Waiting, stamp: Stamp) -> bool:
    """A slow writer adds to a file, or fills in its zeros. It changes nothing that it wrote."""
    before = file.stamp
    is_later = before.size > 0 and stamp.modified != before.modified
    if stamp.size < before.size or (is_later and stamp.inode != before.inode):
        return True
    if not file.excerpt:
        return is_later and stamp.size == before.size
    for offset, now in _excerpt(path, file.excerpt).items():
        old = np.frombuffer(file.excerpt[offset], np.uint8)
        new = np.frombuffer(now.ljust(len(old), b"\0"), np.uint8, len(old))
        if np.count_nonzero((old != new) & (old != 0)) > PATCHED_BYTES:
            return True
    return False
