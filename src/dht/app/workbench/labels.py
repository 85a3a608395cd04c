"""The labels of the chosen folder. The files in it are the truth; a change is saved before it is
confirmed."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from dht.app.workbench.errors import BadInputError, ConflictError
from dht.app.workbench.images import Images
from dht.app.workbench.journal import Entries, Journal, Step
from dht.core import storage
from dht.core.errors import DHTError
from dht.core.geometry import Box, Polygon
from dht.core.sample import Annotation
from dht.data.names import GOOD, good_classes, is_good_name, key, match
from dht.data.readers import app_labels
from dht.data.readers.app_labels import Entry, as_outlines
from dht.data.readers.coco import Size
from dht.data.readers.statements import label_of
from dht.data.readers.table import NO_VALUE
from dht.data.readers.text import read_bytes
from dht.evaluation.wording import counted
from dht.runtime.manifest import MAX_CLASSES, now
from dht.store.files import Stamp

UNLABELLED = -1


@dataclass(frozen=True)
class State:
    """Never changed, so a request reads it without a lock."""

    images: Images
    entries: dict[str, Entry]
    places: dict[str, int]  # of the classes, in order
    codes: np.ndarray  # each image's class, as an index into `classes`, or UNLABELLED
    undo: Step | None
    redo: Step | None

    @cached_property
    def classes(self) -> list[str]:
        return list(self.places)

    @cached_property
    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    @cached_property
    def good(self) -> str | None:
        in_use = good_classes([name for name, count in self.counts.items() if count])
        return next(iter(in_use or filter(is_good_name, self.classes)), None)

    def label(self, row: int) -> str | None:
        return None if (code := self.codes[row]) == UNLABELLED else self.classes[code]

    def annotations(self, row: int) -> tuple[Annotation, ...]:
        name = self.images.names[row]
        if entry := self.entries.get(name):
            return entry.shapes
        found = self.images.found.get(name)
        return tuple(each for each in found.annotations if each.shape) if found else ()

    def spelt(self, typed: str) -> str:
        """An existing class, where it means one. "OK" and its like are the good class."""
        name = app_labels.unquoted(" ".join(typed.split()))
        if key(name) in NO_VALUE or re.search(r"[\x00-\x1f\ud800-\udfff]", name):
            raise BadInputError(f"{name!a} cannot name a class. Use a word, such as 'scratch'.")
        known = match(name, self.classes) or (self.good if is_good_name(name) else None)
        if not known and len(self.classes) >= MAX_CLASSES:
            raise BadInputError(f"there are {MAX_CLASSES:,} classes already, which is the limit.")
        return known or name


class Labels:
    def __init__(self, root: Path, journal: Journal) -> None:
        self.root, self._journal, self._lock = root, journal, threading.RLock()
        self._load(Images(root))

    def _stamps(self) -> list[Stamp | None]:
        return [Stamp.of(self.root / name) for name in app_labels.FILES]

    def _load(self, images: Images) -> None:
        stamps = self._stamps()
        for path in (self.root / name for name in app_labels.FILES):
            if not path.resolve().is_relative_to(self.root):
                raise DHTError(f"{path} is a link out of the folder. Put the file itself there.")
        self._state = self._built(images, app_labels.read(self.root))
        self._seen = stamps

    def _built(self, images: Images, entries: dict[str, Entry]) -> State:
        said: dict[str, str | None] = {name: each.label for name, each in images.found.items()}
        said |= {name: entry.label for name, entry in entries.items()}
        labels = list(map(said.get, images.names))
        drawn = [each.label for entry in entries.values() for each in entry.shapes]
        found = (sample for name, sample in images.found.items() if name not in entries)
        drawn += [each.label for sample in found for each in sample.annotations]
        in_use = [name for name in dict.fromkeys([*labels, *drawn]) if name]
        spellings = {key(name): name for name in [*in_use[::-1], *self._journal.places(())]}
        wanted = [spellings[key(name)] for name in in_use]
        good = good_classes(wanted) or good_classes(list(spellings.values())) or [GOOD]
        places = self._journal.places([*good, *wanted])
        index = {key(name): code for code, name in enumerate(places)}
        code_of = {None: UNLABELLED} | {name: index[key(name)] for name in in_use}
        codes = np.fromiter(map(code_of.__getitem__, labels), int, len(labels))
        steps = (self._journal.next(undone=undone) for undone in (False, True))
        return State(images, entries, places, codes, *steps)

    @property
    def state(self) -> State:
        """With whatever another program, such as a spreadsheet, has saved since."""
        with self._lock:
            if self._stamps() != self._seen:
                self._load(self._state.images)
            return self._state

    @property
    def images(self) -> Images:
        """Without waiting for a change that is being saved."""
        return self._state.images

    def rescan(self) -> None:
        images = Images(self.root)
        with self._lock:
            self._load(images)

    @contextmanager
    def _current(self) -> Iterator[State]:
        with self._lock:
            yield self.state

    def label(self, ids: Sequence[str], typed: str | None, by: str) -> None:
        """None takes the label away."""
        with self._current() as state:
            name = None if typed is None else state.spelt(typed)
            rows = dict.fromkeys(map(state.images.row, ids), name)
            images = counted(len(rows), "image")
            what = f"Label {images} '{name}'" if name else f"Clear the label of {images}"
            self._step(what, state, self._relabelled(state, rows), by)

    def take_folder_names(self, by: str) -> None:
        with self._current() as state:
            names = state.images.folder_names.tolist()
            spelt = {name: state.spelt(name) for name in set(names) if name}
            open_rows = {r: spelt[n] for r, n in enumerate(names) if n and not state.label(r)}
            what = f"Label {counted(len(open_rows), 'image')} by folder"
            self._step(what, state, self._relabelled(state, open_rows), by)

    def _relabelled(self, state: State, labels: Mapping[int, str | None]) -> dict[int, Entry]:
        """Shapes follow their image's class. A good or unlabelled image has none."""
        changed = {}
        for row, name in labels.items():
            is_good = name is not None and (name == state.good or is_good_name(name))
            marks = state.annotations(row) if name and not is_good else ()
            if name and not match(name, (each.label for each in marks)):
                marks = _renamed(marks, state.label(row) or "", name)
            size = state.images.size(row) if marks else None
            size = state.images.size_if_readable(row) if is_good else size
            changed[row] = Entry(name, as_outlines(marks, size) if size else (), size)
        return changed

    def draw(self, id: str, shapes: Sequence[Annotation], by: str) -> None:
        """Replaces the image's shapes. Without any, it keeps its class: only a person says good."""
        with self._current() as state:
            size = state.images.size(row := state.images.row(id))
            marks = tuple(replace(s, label=state.spelt(s.label), size=size) for s in shapes)
            if any(each.label == state.good or is_good_name(each.label) for each in marks):
                raise BadInputError("a shape marks a defect. Choose a defect's class for it.")
            if not all(_touches(each, size) for each in marks):
                raise BadInputError("a shape lies outside the image.")
            entry = Entry(label_of(marks) if marks else state.label(row), marks, size)
            self._step(f"Draw on {Path(state.images.names[row]).name}", state, {row: entry}, by)

    def rename(self, old: str, typed: str, by: str) -> None:
        """To an existing name, it merges the two classes."""
        with self._current() as state:
            if old not in state.places:
                raise ConflictError(f"there is no class '{old}' now. Reload the page.")
            if (new := state.spelt(typed)) == old:
                raise BadInputError(f"'{typed}' and '{old}' are taken for one name.")
            rows = np.flatnonzero(state.codes == state.classes.index(old)).tolist()
            changed = self._relabelled(state, dict.fromkeys(rows, new))
            to_good = new == state.good or is_good_name(new)
            for row in range(len(state.codes)):
                was_old = row in changed
                marks = changed[row].shapes if was_old and not to_good else state.annotations(row)
                kept = tuple(each for each in marks if not to_good or key(each.label) != key(old))
                if was_old and to_good and kept:  # it has another defect, so it is not good
                    label: str | None = label_of(kept)
                elif match(old, (each.label for each in marks)):
                    label = new if was_old else state.label(row)
                else:
                    continue
                size = state.images.size(row)
                changed[row] = Entry(label, as_outlines(_renamed(kept, old, new), size), size)
            self._step(f"Rename '{old}' to '{new}'", state, changed, by)
            if new not in state.places:
                self._journal.forget(new)  # so that it takes the old name's key
            self.forget(old)

    def forget(self, name: str) -> None:
        """Takes a class off the list, unless something is still labelled so."""
        with self._current() as state:
            self._journal.forget(name)
            self._state = self._built(state.images, state.entries)

    def _step(self, what: str, state: State, changed: Mapping[int, Entry], by: str) -> None:
        before: Entries = {}
        after: Entries = {}
        signed = {"by": by, "time": now()}
        for row, entry in changed.items():
            name = state.images.names[row]
            old = before[name] = state.entries.get(name)
            cells = (old.cells if old else {}) | signed
            is_needed = entry.label or name in state.images.found or cells.keys() != signed.keys()
            after[name] = replace(entry, cells=cells) if is_needed else None
        if before != after:
            with self._saving(state, after):
                self._journal.add(what, before, after)

    def turn(self, number: int, *, undone: bool) -> None:
        """Undoes the step that the page offered; with `undone`, does it again."""
        with self._current() as state:
            if (step := state.redo if undone else state.undo) is None or step.id != number:
                raise ConflictError("the labels were changed in another window. Look again.")
            changes: Entries = {}
            with self._saving(state, changes):
                was, wanted = self._journal.turn(step)[:: 1 if undone else -1]
                for name, entry in wanted.items():
                    held = state.entries.get(name)
                    if _essence(held) == _essence(was[name]):  # or another program has changed it
                        others = held.cells if held else {}
                        changes[name] = entry and replace(entry, cells=others | _signature(entry))

    @contextmanager
    def _saving(self, state: State, changes: Entries) -> Iterator[None]:
        """The journal and both files change together, or not at all."""
        with ExitStack() as undoing:
            with self._journal.transaction():
                yield
                entries = {name: e for name, e in (state.entries | changes).items() if e}
                files = [
                    (app_labels.TABLE, app_labels.as_table(entries)),
                    (app_labels.SHAPES, app_labels.as_coco(entries)),
                ]
                # In such an order that a crash between the two leaves no shape on a good image.
                adds_shapes = any(entry and entry.shapes for entry in changes.values())
                for name, content in files if adds_shapes else files[::-1]:
                    undoing.callback(_replace(self.root / name, content))
            undoing.pop_all()
        self._seen, self._state = self._stamps(), self._built(state.images, entries)


def _replace(path: Path, content: bytes) -> Callable[[], None]:
    """Returns what puts the old content back."""
    try:
        old = read_bytes(path) if path.exists() else None
        if content != old:
            storage.write(path, content)
    except DHTError as error:
        raise DHTError(
            f"nothing was changed: {error} If a spreadsheet has the file open, close it."
        ) from error
    return path.unlink if old is None else partial(storage.write, path, old)


def _renamed(marks: tuple[Annotation, ...], old: str, new: str) -> tuple[Annotation, ...]:
    return tuple(replace(m, label=new) if key(m.label) == key(old) else m for m in marks)


def _touches(mark: Annotation, size: Size) -> bool:
    box = mark.shape.bounds if isinstance(mark.shape, Polygon) else mark.shape
    return isinstance(box, Box) and min(box.x1, box.y1, size[0] - box.x0, size[1] - box.y0) > 0


def _signature(entry: Entry) -> dict[str, str]:
    return {column: entry.cells.get(column, "") for column in ("by", "time")}


def _essence(entry: Entry | None) -> tuple[str, int] | None:
    return (key(entry.label or ""), len(entry.shapes)) if entry else None
