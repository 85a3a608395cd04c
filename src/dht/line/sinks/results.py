"""Adds exactly one JSON line to a file for each result.

The place where a line will start is saved first. After a crash, that place shows whether the line
was written, half written or not at all.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from dht.core import storage
from dht.line.sinks import Delivery
from dht.store.files import Stamp
from dht.store.locks import held


class ResultsFile:
    name, in_order, takes_all = "results", True, True

    def __init__(self, path: Path, is_whole: bool = False) -> None:
        """A whole line is the webhook's body. Any other is what `dht predict --json` prints."""
        self.path, self.is_whole = path, is_whole

    @contextmanager
    def claimed(self) -> Iterator[None]:
        refusal = f"another `dht` program is writing to {self.path}. Stop it, or name another file."
        with held(f"{self.path.resolve()}.lock", refusal):
            self.path.touch()
            yield

    def send(self, delivery: Delivery) -> None:
        line = f"{delivery.body() if self.is_whole else delivery.inspection.result}\n".encode()
        if delivery.progress and _complete(line, **json.loads(delivery.progress)):
            return
        with self.path.open("a+b") as file:  # opened anew each time, so that it may be rotated
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                file.write(b"" if file.read(1) == b"\n" else b"\n")
            place = {
                "path": os.fsencode(self.path.resolve()).hex(),
                "inode": str(os.fstat(file.fileno()).st_ino),
                "offset": file.tell(),
            }
            delivery.save_progress(json.dumps(place))
            file.write(line)
            storage.sync(file)


def _complete(line: bytes, path: str, inode: str | None, offset: int) -> bool:
    """Finishes the line if it was begun, though its file may have been renamed since."""
    named = Path(os.fsdecode(bytes.fromhex(path)))
    nearby = chain(named.parent.glob("*"), named.parent.glob("*/*")) if inode else ()
    renamed = (each for each in nearby if (stamp := Stamp.of(each)) and stamp.inode == inode)
    for each in filter(Path.is_file, chain([named], renamed)):
        with each.open("rb") as file:
            file.seek(offset)
            there = file.read(len(line))
        if there and line.startswith(there):
            if there != line:
                with each.open("ab") as file:
                    file.write(line[len(there) :])
                    storage.sync(file)
            return True
    return False
