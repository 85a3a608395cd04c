"""Telling masks from the images that they lie beside."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from dht.core.errors import ImageError
from dht.data.decode import decode
from dht.data.names import words

MASK_FOLDERS = {"label", "labels", "mask", "masks", "groundtruth", "gt", "annotations"}
MASK_ENDING = re.compile(r"[_\-. ](mask|label|gt|seg)$", re.IGNORECASE)
LOOKED_AT = 5  # files of each kind


def is_mask_folder(name: str) -> bool:
    return "".join(words(name)) in MASK_FOLDERS


def stem_of_image(mask: Path) -> str:
    return MASK_ENDING.sub("", mask.stem)


def _looks_like_mask(path: Path) -> bool:
    """Nearly all of a mask is zero or one other value; a photograph has noise."""
    try:
        pixels = decode(path)[::2, ::2]
    except ImageError:
        return False
    return np.mean((pixels == 0) | (pixels == pixels.max())) > 0.9 or len(np.unique(pixels)) <= 8


def find_masks(root: Path, images: list[Path]) -> set[Path]:
    """Files whose name suggests a mask and whose kind looks it: a class may be called `label`."""
    suffixes = defaultdict(set)
    for path in images:
        suffixes[path.with_suffix("")].add(path.suffix)
    in_mask_folder = {
        folder: any(map(is_mask_folder, folder.relative_to(root).parts))
        for folder in {path.parent for path in images}
    }
    kinds = defaultdict(list)
    for path in images:
        has_ending = stem_of_image(path) != path.stem
        has_twin = len(suffixes[path.with_suffix("")]) > 1 and "jp" not in path.suffix.lower()
        if has_ending or has_twin or in_mask_folder[path.parent]:
            kinds[path.parent, path.suffix, has_ending].append(path)
    masks: set[Path] = set()
    for paths in kinds.values():
        if np.mean([_looks_like_mask(p) for p in paths[:: -(-len(paths) // LOOKED_AT)]]) > 0.5:
            masks.update(paths)
    return masks


def is_marked(mask: Path) -> bool:
    return bool(decode(mask).any())
