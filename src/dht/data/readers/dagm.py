"""DAGM 2007's two layouts."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dht.core.errors import DHTError
from dht.core.geometry import MaskFile
from dht.core.sample import Annotation
from dht.data.names import DEFECT
from dht.data.readers.folder import Folder
from dht.data.readers.statements import Statement
from dht.data.readers.text import read_lines

TEXTURE = re.compile(r"(class\d+)(_def)?", re.IGNORECASE)


def texture_of(image: Path) -> str:
    for folder in image.absolute().parents:
        if found := TEXTURE.fullmatch(folder.name):
            return found[1]
    raise DHTError(f"{image} is in no ClassN folder, so --task texture does not apply.")


def read(folder: Folder) -> list[Statement]:
    return list(_from_lists(folder)) or _from_def_folders(folder)


def _from_lists(folder: Folder) -> Iterator[Statement]:
    """`Label/Labels.txt`: a line `1`, then id, defective, image, 0, and the mask or 0."""
    for path in folder.with_suffix(".txt"):
        if (path.parent.name.lower(), path.name.lower()) != ("label", "labels.txt"):
            continue
        for number, line in enumerate(read_lines(path), 1):
            fields = line.split()
            if len(fields) <= 1 and (number == 1 or not fields):
                continue
            if len(fields) < 3 or fields[1] not in ("0", "1"):
                raise DHTError(f"{path}, line {number}: expected id, 0 or 1, and an image.")
            mask = path.parent / fields[4] if fields[4:] not in ([], ["0"]) else None
            if mask and fields[1] == "0":
                raise DHTError(f"{path}, line {number}: a good image has a defect's mask. Mend it.")
            shape = MaskFile(mask) if mask and os.path.isfile(mask) else None  # noqa: PTH113
            marks = (Annotation(DEFECT, shape),) if fields[1] == "1" else ()
            yield Statement(folder.image_named(fields[2], path), path, marks)


def _from_def_folders(folder: Folder) -> list[Statement]:
    """`ClassN` is good and `ClassN_def` defective."""
    found = {path: TEXTURE.fullmatch(path.parent.name) for path in folder.images}
    if not all(found.values()) or not any(name and name[2] for name in found.values()):
        return []
    return [
        Statement(path, path.parent, (Annotation(DEFECT),) if name and name[2] else ())
        for path, name in found.items()
    ]
