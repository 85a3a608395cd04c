"""An image as a page lists it."""

import re
from pathlib import Path

from pydantic import BaseModel

from dht.app.workbench.labels import State
from dht.core import storage
from dht.store.files import Stamp

ANSWERED = re.compile(r"corrections/([0-9a-f]{20})/inspection-([0-9]+)")


class Tile(BaseModel):
    id: str | None  # None for an image that came from the line's log
    name: str
    src: str  # the route of its picture, after /v1/
    label: str | None = None
    suggestion: str | None = None
    shapes: int = 0


def tile_of(state: State, row: int, suggestion: str | None = None) -> Tile:
    id, name = state.images.ids[row], state.images.names[row]
    stamp = Stamp.of(state.images.root / name)
    return Tile(
        id=id,
        name=name,
        src=f"workbench/images/{id}/picture?v={stamp and stamp.modified}",
        label=state.label(row),
        suggestion=suggestion,
        shapes=len(state.annotations(row)),
    )


def tile_at(state: State, path: Path) -> Tile | None:
    """Of a file that a training read."""
    if (row := state.images.row_at(path)) is not None:
        return tile_of(state, row)
    if answered := ANSWERED.fullmatch("/".join(path.parts[-3:])):
        digest, number = answered.groups()
        src = f"workbench/answered/{digest}/{number}/picture"
        return Tile(id=None, name=f"Inspection {number}", src=src)
    return None


def answered_folder() -> Path:
    """Where training keeps its copies of the images that operators answered."""
    return storage.cache_folder().resolve() / "corrections"


def answered_file(digest: str, number: int) -> Path:
    return answered_folder() / digest / f"inspection-{number}"
