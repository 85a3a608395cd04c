"""YOLO: a text file for each image, with boxes or polygons, and a list of class names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from dht.core.errors import DHTError
from dht.core.geometry import Box, Polygon, Shape
from dht.core.sample import Annotation
from dht.data.names import UNNAMED, key, split_named
from dht.data.readers import split_lists
from dht.data.readers.folder import Folder
from dht.data.readers.statements import Statement
from dht.data.readers.text import parsing, read_lines, read_text

LINE = re.compile(rb"\W*\d+(\.0*)?([ \t]+-?(\d*\.\d+(e-?\d+)?|[01])){4,}\s*($|\n)")
NAME_LISTS = ("classes.txt", "labels.txt", "labelmap.txt", "_darknet.labels")
MAX_FRACTION = 2  # larger coordinates are pixels


@dataclass(frozen=True)
class Names:
    path: Path
    classes: dict[int, str]
    settings: dict[str, object]  # the rest of a data.yaml


def read(folder: Folder) -> list[Statement]:
    texts = [path for path in folder.with_suffix(".txt") if path.name.lower() not in NAME_LISTS]
    paired = [path for path in texts if folder.namesakes(path.stem)]
    is_evident = any(map(_looks_like_labels, texts)) or any(_in_labels(folder, p) for p in paired)
    lists = list(_name_lists(folder)) if is_evident or paired else []
    if not (is_evident or lists):
        return []
    files = sorted({*paired, *(path for path in texts if _is_orphan(folder, path))})
    names = _names_by_folder(lists, files)
    found = [
        Statement(folder.image_beside(path), path, _annotations(path, names[path.parent]))
        for path in files
    ]
    rows = [row for each in lists for row in _splits(folder, each)]
    return split_lists.applied(found, rows or split_lists.in_files(folder))


def _in_labels(folder: Folder, path: Path) -> bool:
    return "labels" in map(key, folder.steps(path))


def _looks_like_labels(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(LINE.match(file.readline(1_000_000)))


def _is_orphan(folder: Folder, path: Path) -> bool:
    if folder.namesakes(path.stem):
        return False
    return _looks_like_labels(path) or (_in_labels(folder, path) and not path.stat().st_size)


def _name_lists(folder: Folder) -> Iterator[Names]:
    import yaml

    for path in folder.files:
        if path.name.lower() in NAME_LISTS or path.suffix.lower() == ".names":
            yield Names(path, dict(enumerate(read_lines(path))), {})
        elif path.suffix.lower() in (".yaml", ".yml"):
            try:  # this loader leaves `no` and `1.10` as they are spelt
                settings = yaml.load(read_text(path), yaml.BaseLoader)
            except (yaml.YAMLError, RecursionError) as error:
                raise DHTError(f"{path} is not valid YAML. Export it again.") from error
            if isinstance(settings, dict) and isinstance(got := settings.get("names"), dict | list):
                with parsing(path, "YOLO"):
                    pairs = got.items() if isinstance(got, dict) else enumerate(got)
                    yield Names(path, {int(n): str(name).strip() for n, name in pairs}, settings)
            elif key(path.stem) == "data" and not (isinstance(settings, dict) and "nc" in settings):
                raise DHTError(f"{path} has no `names`, or is cut short. Export it again.")


def _names_by_folder(lists: list[Names], files: list[Path]) -> dict[Path, list[Names]]:
    """A list holds for the label files under its folder. One with none under it, as in `images/`
    or `cfg/`, holds for those that have no other."""
    above: dict[Path, list[Names]] = defaultdict(list)
    places = {path.parent for path in files}
    for place in places:
        above[place] = [each for each in lists if place.is_relative_to(each.path.parent)]
    apart = [each for each in lists if not any(each in used for used in above.values())]
    for place in sorted(places):
        if lists and not (above[place] or apart):
            raise DHTError(f"{place} has no list of its classes. Put a classes.txt in it.")
    return {place: above[place] or apart for place in places}


def _name(index: int, lists: list[Names], path: Path) -> str:
    for each in lists:
        if not each.classes.get(index):
            raise DHTError(
                f"{path} has the class {index}, which {each.path} does not name. Add it."
            )
        if key(each.classes[index]) != key(lists[0].classes[index]):
            raise DHTError(
                f"{lists[0].path} and {each.path} disagree about the class {index}. Keep one."
            )
    return lists[0].classes[index] if lists else f"{UNNAMED}{index}"


def _annotations(path: Path, lists: list[Names]) -> tuple[Annotation, ...]:
    found = []
    has_keypoints = any("kpt_shape" in each.settings for each in lists)
    for number, line in enumerate(read_lines(path), 1):
        if line:
            with parsing(path, f"YOLO in line {number}"):
                index, *numbers = map(float, line.split())
                if not index.is_integer() or index < 0:
                    raise ValueError("the class is no whole number")
                numbers = numbers[:4] if has_keypoints else numbers
                shape = _shape(numbers)
            size = (1.0, 1.0) if max(numbers[:4]) <= MAX_FRACTION else None
            found.append(Annotation(_name(int(index), lists, path), shape, size))
    return tuple(found)


def _shape(numbers: list[float]) -> Shape:
    """An odd number at the end is a confidence."""
    if len(numbers) < 4:
        raise ValueError("it has too few numbers")
    if len(numbers) >= 6:
        return Polygon.of(numbers[: len(numbers) // 2 * 2])
    return Box.around(*numbers[:4])


def _splits(folder: Folder, names: Names) -> split_lists.Listed:
    """What a data.yaml lists under `train`, `val` and `test`: folders, or lists of images."""
    rows: split_lists.Listed = []
    for name, entries in names.settings.items():
        if split := split_named(name):
            for entry in entries if isinstance(entries, list) else [entries]:
                place = _located(names, str(entry))
                if place and place.is_file() and folder.allows(place):
                    rows += split_lists.listed(folder, place, split)
                elif place:
                    rows += [(i, split) for i in folder.images if i.is_relative_to(place)]
    return rows


def _located(names: Names, entry: str) -> Path | None:
    """The longest end of the path that is there: its start is often another machine's."""
    if not entry:
        return None
    whole = PurePosixPath(f"{names.settings.get('path', '')}/{entry}".replace("\\", "/"))
    steps = [step for step in whole.parts if step not in ("/", "..")]
    places = (names.path.parent.joinpath(*steps[start:]) for start in range(len(steps)))
    return next(filter(os.path.exists, places), None)
