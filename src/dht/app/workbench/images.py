"""The images of the chosen folder. Routes name one by an ID, never by a path."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from dht.app.workbench.errors import NotFoundError
from dht.core.errors import ImageError
from dht.data.decode import decode
from dht.data.layouts import contents
from dht.data.readers.coco import Size

UNLISTABLE = re.compile(r"[\x00-\x1f\\\ud800-\udfff]")  # a table could not name such a file


class Images:
    """The folder at one moment. An image's row is its place in `names`."""

    def __init__(self, root: Path) -> None:
        self.root, self.contents = root, contents(root)
        every = [self.name_of(image) for image in self.contents.folder.images]
        self.names = [name for name in every if not UNLISTABLE.search(name)]
        self.ids = [hashlib.sha256(name.encode()).hexdigest()[:20] for name in self.names]
        self.rows = {name: row for row, name in enumerate(self.names)}
        self._by_id = {id: row for row, id in enumerate(self.ids)}
        self.sizes = np.zeros((len(self.names), 2), int)  # as far as the groups' job has read them
        self.found = {self.name_of(each.path): each for each in self.contents.dataset.samples}
        named = {self.name_of(path): name for path, name in self.contents.folder_names.items()}
        self.folder_names = np.array(list(map(named.get, self.names)), object)  # may be classes
        self.notes = list(self.contents.dataset.notes)
        if trouble := self.contents.trouble:
            self.notes.append(f"The labels that were in the folder are not used: {trouble}")
        if left_out := [name for name in every if name not in self.rows]:
            self.notes.append(
                f"Images with a character in their name that a table cannot hold are left out: "
                f"{len(left_out):,}, such as {left_out[0]!a}. Rename them."
            )

    def name_of(self, path: Path) -> str:
        return "/".join(path.parts[len(self.root.parts) :])

    def row_at(self, path: Path) -> int | None:
        return self.rows.get(self.name_of(path)) if path.is_relative_to(self.root) else None

    def row(self, id: str) -> int:
        if id not in self._by_id:
            raise NotFoundError("the folder has no such image. Reload the page.")
        return self._by_id[id]

    def path(self, row: int) -> Path:
        """Checked at each use, since a link may have taken the file's place."""
        path = Path(os.path.realpath(self.root / self.names[row]))
        if not path.is_relative_to(self.root):
            raise NotFoundError(f"{self.names[row]} leads out of the folder, so it is not read.")
        return path

    def size(self, row: int) -> Size:
        """Upright. Raises ImageError if the file is broken."""
        height, width, _ = decode(self.path(row), self.names[row]).shape
        return width, height

    def size_if_readable(self, row: int) -> Size | None:
        width, height = self.sizes[row].tolist()
        with suppress(ImageError):
            return (width, height) if width else self.size(row)
        return None
