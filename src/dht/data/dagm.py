"""DAGM 2007's layouts, and sets like KolektorSDD in which a mask is the only label."""

import re
from collections import defaultdict
from pathlib import Path

from dht.core.errors import DHTError
from dht.core.parallel import ordered_map
from dht.data.masks import is_marked, is_mask_folder, stem_of_image
from dht.data.names import DEFECT, GOOD
from dht.data.tables import read_text

TEXTURE = re.compile(r"(class\d+)(_def)?", re.IGNORECASE)


def texture_of(image: Path) -> str:
    for folder in image.absolute().parents:
        if found := TEXTURE.fullmatch(folder.name):
            return found[1]
    raise DHTError(f"{image} is in no ClassN folder, so --task texture does not apply.")


def labels_from_lists(files: list[Path]) -> dict[Path, str]:
    """`Label/Labels.txt`: a line `1`, then id, defective, image, 0, mask."""
    labels = {}
    for listing in files:
        if (listing.parent.name.lower(), listing.name.lower()) != ("label", "labels.txt"):
            continue
        for number, line in enumerate(read_text(listing).splitlines(), 1):
            fields = line.split()
            if len(fields) <= 1 and (number == 1 or not fields):
                continue
            if len(fields) < 3 or fields[1] not in ("0", "1"):
                raise DHTError(f"{listing}, line {number}: expected id, 0 or 1, and an image.")
            labels[listing.parents[1] / fields[2]] = DEFECT if fields[1] == "1" else GOOD
    return labels


def labels_from_def_folders(images: list[Path]) -> dict[Path, str]:
    """`ClassN` is good and `ClassN_def` defective."""
    found = {path: TEXTURE.fullmatch(path.parent.name) for path in images}
    if not all(found.values()) or not any(name and name[2] for name in found.values()):
        return {}
    return {path: DEFECT if name and name[2] else GOOD for path, name in found.items()}


def labels_from_masks(images: list[Path], masks: set[Path]) -> dict[Path, str]:
    """Defective where a mask has a mark.

    It applies only to folders that mix marked and blank masks. A missing mask is no label.
    """
    by_place = {}
    for mask in masks:
        if stem_of_image(mask) != mask.stem or is_mask_folder(mask.parent.name):
            folder = mask.parents[1] if is_mask_folder(mask.parent.name) else mask.parent
            by_place[folder, stem_of_image(mask)] = mask
    folders = defaultdict(list)
    for image in images:
        beside = image.parents[1] if image.parent.name.lower() in ("image", "images") else None
        found = by_place.get((image.parent, image.stem)) or by_place.get(
            (beside or image, image.stem)
        )
        folders[image.parent].append((image, found))
    masked = [pairs for pairs in folders.values() if all(mask for _, mask in pairs)]
    labels, mixed = dict[Path, str](), 0
    for pairs in masked:
        marks = list(ordered_map(lambda pair: bool(pair[1] and is_marked(pair[1])), pairs))
        mixed += 0 < sum(marks) < 0.8 * len(marks)
        labels |= {
            pair[0]: DEFECT if mark else GOOD for pair, mark in zip(pairs, marks, strict=True)
        }
    return labels if mixed > len(masked) / 2 and len(labels) >= len(images) / 2 else {}
