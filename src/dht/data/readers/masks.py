"""Masks: telling them from the images that they lie beside, and what they say of those."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from dht.core.errors import DHTError, ImageError
from dht.core.geometry import MaskFile
from dht.core.parallel import ordered_map
from dht.core.sample import Annotation, Sample
from dht.data.decode import decode
from dht.data.names import DEFECT, is_good_name, key, split_named
from dht.data.outlines import read_mask
from dht.data.readers.folder import MASK_HOLDERS, Folder, bare, only
from dht.data.readers.statements import Statement

MASK_ENDING = re.compile(r"[_\-. ](mask|label|gt|seg)$", re.IGNORECASE)
LOOKED_AT = 5  # files of each kind


def stem_of_image(mask: Path) -> str:
    return MASK_ENDING.sub("", mask.stem)


def is_marked(mask: Path) -> bool:
    return bool(read_mask(mask).any())


def _looks_like_mask(path: Path) -> bool | None:
    """Nearly all of a mask is zero or one other value; a photograph has noise."""
    try:
        pixels = decode(path)[::2, ::2]
    except ImageError:
        return None
    return np.mean((pixels == 0) | (pixels == pixels.max())) > 0.9 or len(np.unique(pixels)) <= 8


def find_masks(root: Path, images: list[Path]) -> set[Path]:
    """Files whose name suggests a mask and whose kind looks it: a class may be called `label`."""
    suffixes = defaultdict(set)
    for path in images:
        suffixes[path.with_suffix("")].add(path.suffix)
    in_mask_folder = {
        folder: any(bare(step) in MASK_HOLDERS for step in folder.relative_to(root).parts)
        for folder in {path.parent for path in images}
    }
    kinds = defaultdict(list)
    for path in images:
        has_ending = stem_of_image(path) != path.stem
        has_twin = len(suffixes[path.with_suffix("")]) > 1 and "jp" not in path.suffix.lower()
        if has_ending or has_twin or in_mask_folder[path.parent]:
            kinds[path.parent, path.suffix, has_ending].append(path)
    masks: set[Path] = set()
    for (folder, _, has_ending), paths in kinds.items():
        looks = map(_looks_like_mask, paths[:: -(-len(paths) // LOOKED_AT)])
        votes = [look for look in looks if look is not None]
        # One that cannot be read must not drop out unseen, and leave its image without a mark.
        if np.mean(votes) > 0.5 if votes else has_ending or in_mask_folder[folder]:
            masks.update(paths)
    return masks


def _images_of(folder: Folder, mask: Path) -> list[Path]:
    return folder.candidates(mask, stem_of_image(mask)) or folder.candidates(mask, mask.stem)


def image_of(folder: Folder, mask: Path) -> Path:
    return only(_images_of(folder, mask), f"the mask {mask}")


def read(folder: Folder) -> Iterator[Statement]:
    """Masks as the only labels: a blank one says good, and a missing one says nothing.

    The class is the folder that a mask is in and its image is not, as in `masks/scratch/`.
    """
    marked, blank = defaultdict[Path, list[Annotation]](list), defaultdict[Path, set[str]](set)
    sources = {}
    for mask, has_mark in zip(folder.masks, ordered_map(is_marked, folder.masks), strict=True):
        image = image_of(folder, mask)
        sources[image], label = mask, _class_of(folder, mask, image)
        if has_mark:
            marked[image].append(Annotation(label, MaskFile(mask)))
        else:
            blank[image].add(label)
    asked = set[str]().union(*blank.values())  # with a blank mask for each class, none may be lost
    for image, source in sources.items():
        if marked[image] or blank[image] == asked:
            yield Statement(image, source, tuple(marked[image]))


def _class_of(folder: Folder, mask: Path, image: Path) -> str:
    steps = folder.steps(mask)
    holders = [at for at, step in enumerate(steps) if bare(step) in MASK_HOLDERS]
    inner = steps[holders[-1] + 1 :] if holders else ()
    own = [step for step in inner if key(step) not in folder.way(image) and not split_named(step)]
    return own[-1] if own and not is_good_name(own[-1]) else DEFECT


def pairs(folder: Folder) -> dict[Path, list[Path]]:
    """Each image's masks, where it is beyond doubt whose they are."""
    found = defaultdict(list)
    for mask in folder.masks:
        images = _images_of(folder, mask)
        if len(images) == 1 and {*folder.way(mask)} <= {*folder.way(images[0])}:
            found[images[0]].append(mask)
    return dict(found)


def are_labels(paired: dict[Path, list[Path]]) -> bool:
    """Whether most folders mix marked and blank masks, and so are parts or lots, not classes."""
    folders = defaultdict(list)
    for image, drawn in paired.items():
        folders[image.parent].append(drawn[0])
    shares = [np.mean(list(ordered_map(is_marked, each))) for each in folders.values()]
    return sum(bool(0 < share < 0.8) for share in shares) > len(shares) / 2


def attached(sample: Sample, drawn: list[Path], goods: Collection[str]) -> Sample:
    """A mask has no class of its own, so it takes the image's, where that has only one."""
    has_masks = any(isinstance(each.shape, MaskFile) for each in sample.annotations)
    if not drawn or has_masks or len({key(each.label) for each in sample.annotations}) > 1:
        return sample
    outlined = tuple(Annotation(sample.label, MaskFile(mask)) for mask in drawn)
    kept = tuple(each for each in sample.annotations if each.shape)
    return checked(replace(sample, annotations=(*kept, *outlined)), goods)


def checked(sample: Sample, goods: Collection[str] = ()) -> Sample:
    """A good image's masks must be blank, and are then dropped."""
    kept = []
    for each in sample.annotations:
        is_good = is_good_name(each.label) or key(each.label) in goods
        if not (isinstance(each.shape, MaskFile) and is_good):
            kept.append(each)
        elif is_marked(each.shape.path):
            raise DHTError(
                f"{sample.path} is labelled '{each.label}', but its mask {each.shape.path} marks "
                "a defect. Mend one or the other."
            )
    return replace(sample, annotations=tuple(kept))
