"""Moves a hot folder's judged files into a folder for each decision.

A file is copied and then removed, never renamed: only bytes that are known to be the judged ones
may reach `pass`, whatever the camera does to the file meanwhile.
"""

import json
import logging
import os
import shutil
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

from dht.core import storage
from dht.line.sinks import Delivery
from dht.store.files import FileAccount, FileEntry, Stamp, checksum_of
from dht.store.log import Log

logger = logging.getLogger("dht")


@dataclass(frozen=True)
class Move:
    file: str
    copy: str
    checksum: str


class Sorter:
    name, in_order, takes_all = "sort", False, False

    def __init__(self, log: Log, account: FileAccount, into: Path) -> None:
        self.log, self.account, self.into = log, account, into

    def send(self, delivery: Delivery) -> None:
        """Errors stay where they are: their writer may not be done."""
        inspection = delivery.inspection
        if inspection.decision == "error" or not (entry := self.account.get(inspection.id)):
            return
        self.account.folder.stat()  # while a share is down, its files only seem to be gone
        hidden = f".{inspection.key}.sorting"
        move = Move(**json.loads(delivery.progress)) if delivery.progress else None
        if not (move and _is_copied(move, hidden)):
            move = self._copy(delivery, entry, hidden)
        if move:
            Path(move.copy).with_name(hidden).unlink(missing_ok=True)
            _remove(Path(move.file), move.checksum, hidden)
            self.account.forget(inspection.id)

    def _copy(self, delivery: Delivery, entry: FileEntry, hidden: str) -> Move | None:
        path, named = entry.path, json.loads(delivery.inspection.result)["image"]
        if path and not path.exists():  # if it was renamed, it will be sent again
            return None
        content = path.read_bytes() if path else b""
        checksum = checksum_of(content)
        if not (path and _is_judged(entry, checksum, Stamp.of(path))):
            message = f"{named} changed after result {entry.inspection}, before it was sorted."
            logger.warning("%s", message)
            self.log.events.add(self.account.source, "unsorted", message)
            return None
        wanted = self.into.resolve() / entry.decision / self._place_of(path, Path(named))
        wanted.parent.mkdir(parents=True, exist_ok=True)
        (partial := wanted.with_name(hidden)).unlink(missing_ok=True)
        with partial.open("xb") as file:
            file.write(content)
            storage.sync(file)
        with suppress(OSError):  # not every share keeps times and permissions
            shutil.copystat(path, partial)
        move = Move(str(path), str(_free_name(wanted)), checksum)
        delivery.save_progress(json.dumps(asdict(move)))
        _rename_to_new(partial, Path(move.copy))
        storage.sync_folder(wanted.parent)
        return move

    def _place_of(self, path: Path, named: Path) -> Path:
        """Behind a link, a file lies outside the folder, and only its name tells the way to it."""
        for file, folder in ((path, self.account.folder), (named, self.account.named)):
            if file.is_relative_to(folder):
                return file.relative_to(folder).with_name(path.name)
        return Path(path.name)


def _is_judged(entry: FileEntry, checksum: str, stamp: Stamp | None) -> bool:
    return checksum == entry.checksum if entry.checksum else entry.stamp.matches(stamp)


def _is_copied(move: Move, hidden: str) -> bool:
    return Path(move.file).with_name(hidden).exists() or _holds(Path(move.copy), move.checksum)


def _holds(path: Path, checksum: str) -> bool:
    return path.is_file() and checksum_of(path.read_bytes()) == checksum


def _free_name(wanted: Path) -> Path:
    names = (wanted.with_stem(f"{wanted.stem}-{n}") if n > 1 else wanted for n in count(1))
    return next(name for name in names if not os.path.lexists(name))


def _rename_to_new(old: Path, new: Path) -> None:
    """A plain rename would overwrite a file that another station has just put there."""
    try:
        new.hardlink_to(old)
    except OSError:  # the name is taken, or the file system has no links
        if os.path.lexists(new):
            raise
        old.rename(new)
    else:
        old.unlink()


def _remove(path: Path, checksum: str, hidden: str) -> None:
    """It is checked again out of the camera's reach, so that no newer picture goes instead."""
    taken = path.with_name(hidden)
    if not taken.exists():
        if not _holds(path, checksum):
            return
        path.rename(taken)
    if _holds(taken, checksum):
        taken.unlink()
    else:
        _rename_to_new(taken, _free_name(path))
