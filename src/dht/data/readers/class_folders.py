"""A folder for each class, as in MVTec AD and VisA too."""

from dataclasses import dataclass
from pathlib import Path

from dht.data.files import is_clutter, walk
from dht.data.names import (
    good_classes,
    is_defect_name,
    is_good_name,
    is_unlabelled_name,
    key,
    split_named,
)
from dht.data.readers.folder import IMAGE_HOLDERS, Folder

WRAPPERS = ("clean", "free", "normal", "pass")  # good as a class, but said of whole sets too

type Ways = dict[Path, list[str]]  # for each folder, the steps to it that could name a class


@dataclass(frozen=True)
class Classes:
    labels: dict[Path, str]
    doubt: str | None = None  # why the folders cannot label the set by themselves


def read(folder: Folder) -> Classes:
    """The class is the first folder on the way that is no split and tells the images apart.

    Where the good class lies deeper, as in `cap/good` beside `nut/bent`, the outer folders are
    products, lots or days.
    """
    places = {image.parent: image for image in folder.images}
    ways = {
        place: [
            s for s in folder.steps(image) if not split_named(s) and key(s) not in IMAGE_HOLDERS
        ]
        for place, image in places.items()
    }
    ways = {place: way for place, way in ways.items() if not any(map(is_unlabelled_name, way))}
    own = folder.root.resolve().name
    if not any(ways.values()) and is_good_name(own) and key(own) not in WRAPPERS[:2]:
        ways = {place: [own] for place in ways}
    ways = {place: way for place, way in ways.items() if way}
    outer, inner = _depths(ways) if ways else (0, 0)
    names, doubt = {}, None
    for place, way in ways.items():
        if len(way) <= inner or (inner > outer and is_defect_name(way[outer])):
            doubt = (
                f"it is not clear which folder is the class in {place}: the good class lies "
                "deeper. Put every class at one depth, or name a table of labels."
            )
        elif is_good_name(way[inner]) and any(map(is_defect_name, way[inner + 1 :])):
            doubt = f"{place} is named as both good and defective. Rename or move it."
        else:
            names[place] = way[inner]
    return Classes({i: names[i.parent] for i in folder.images if i.parent in names}, doubt)


def _depths(ways: Ways) -> tuple[int, int]:
    """The depth at which the ways part, and that of the good class if it is greater."""
    shallowest, deepest = (each(map(len, ways.values())) for each in (min, max))
    levels = [sorted({key(way[n]) for way in ways.values() if way[n:]}) for n in range(deepest)]
    goods = [depth for depth, level in enumerate(levels) if good_classes(level)]
    depth = 0
    while len(levels[depth]) == 1 and depth + 1 < shallowest:
        if goods[-1:] == [depth] and levels[depth][0] not in WRAPPERS:  # good/lot1, good/lot2
            break
        depth += 1
    return depth, next((each for each in goods if each >= depth), depth)


def empty(folder: Folder) -> list[str]:
    """Folders that would be classes if they held anything."""
    used = {key(step) for file in folder.files for step in folder.steps(file)}
    places = [folder.root, *(each for each in folder.root.iterdir() if split_named(each.name))]
    found = (each for place in places for each in place.glob("*/") if not is_clutter(each.name))
    return sorted(
        {each.name for each in found if key(each.name) not in used and not any(walk(each))}
    )
