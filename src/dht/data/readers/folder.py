"""A data set's files, and which image a label file or a name in one means."""

import json
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from dht.core.errors import DHTError
from dht.core.sample import Split
from dht.data.files import is_image
from dht.data.names import key, split_named, words
from dht.data.readers.text import MAX_BYTES, parsing, read_text

IMAGE_HOLDERS = {"image", "images", "img", "imgs", "jpegimages"}  # folders that name no class
MASK_HOLDERS = {
    *"label labels mask masks groundtruth gt annotations".split(),
    *"segmentationclass segmentationclasspng segmentationobject".split(),
}
UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # what Label Studio puts before a name
LABELS_IN_JSON = re.compile(rb'"(annotations|categories|shapes|images|imagePath|data)"|\0{4}|^$')


def plain(name: str) -> str:
    """A file name as other systems compare it."""
    return unicodedata.normalize("NFKC", name).casefold()


def bare(folder: str) -> str:
    return "".join(words(folder))


@dataclass(frozen=True)
class Folder:
    root: Path
    files: list[Path]
    images: list[Path]  # without the masks
    masks: list[Path]
    is_closed: bool = False  # then no label file may lead to a file outside it
    _ways: dict[Path, tuple[str, ...]] = field(default_factory=dict)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in suffixes]

    def allows(self, file: Path) -> bool:
        return not self.is_closed or Path(os.path.realpath(file)).is_relative_to(self.root)

    def steps(self, file: Path) -> tuple[str, ...]:
        """The folders between the root and the file."""
        return file.parts[len(self.root.parts) : -1]

    def split_of(self, file: Path) -> Split | None:
        return next(filter(None, map(split_named, reversed(self.steps(file)))), None)

    def way(self, file: Path) -> tuple[str, ...]:
        """Its steps in a form that `images/train` and `labels/train` share."""
        if file.parent not in self._ways:
            steps = (s for s in self.steps(file) if bare(s) not in IMAGE_HOLDERS | MASK_HOLDERS)
            self._ways[file.parent] = tuple(split_named(step) or key(step) for step in steps)
        return self._ways[file.parent]

    @cached_property
    def _by_stem(self) -> dict[tuple[str, ...] | None, dict[str, list[Path]]]:
        """For each way, and under None for all."""
        found: dict[tuple[str, ...] | None, dict[str, list[Path]]] = {None: {}}
        for image in self.images:
            for way in (None, self.way(image)):
                found.setdefault(way, {}).setdefault(plain(image.stem), []).append(image)
        return found

    @cached_property
    def _all(self) -> set[Path]:
        return {*self.images}

    def namesakes(self, stem: str, way: tuple[str, ...] = ()) -> list[Path]:
        """The images of this stem: those on `way`, if any image at all is."""
        by_stem = self._by_stem.get(way or None, self._by_stem[None])
        return by_stem.get(plain(stem)) or by_stem.get(plain(UPLOAD_PREFIX.sub("", stem)), [])

    def candidates(self, file: Path, stem: str) -> list[Path]:
        """The images of this stem that lie nearest to the file.

        A label file that has images of its own is never lent to a namesake of another lot or
        split, as it would be when its image has been deleted.
        """
        way, split = self.way(file), self.split_of(file)
        rivals = [
            i for i in self.namesakes(stem, way) if not split or self.split_of(i) in (split, None)
        ]
        nearness = {
            image: (
                image.parent == file.parent,
                self.way(image) == way,
                len({*way} & {*self.way(image)}),
                image.stem == stem,
                -abs(len(image.parts) - len(file.parts)),
            )
            for image in rivals
        }
        return _best(nearness)

    def image_beside(self, file: Path, stated: str = "") -> Path:
        """The image of a label file's own stem, or else the one that it states."""
        rivals = self.candidates(file, file.stem)
        if is_image(file.stem) and not rivals:  # 1.png.json
            return self.image_named(file.stem, file)
        if stated and len(rivals) != 1:
            return self.image_named(stated, file)
        return only(rivals, str(file))

    def image_named(self, name: str, source: Path) -> Path:
        """The image that `source` names, perhaps by a path on another machine or by its stem."""
        path = PurePosixPath(name.strip().replace("\\", "/"))
        if (exact := source.parent / path) in self._all:
            return exact
        stem = path.stem if is_image(path.name) else path.name
        rivals = self.namesakes(stem)
        if is_image(path.name):
            rivals = [image for image in rivals if image.suffix.lower() == path.suffix.lower()]
        steps = [key(step) for step in path.parts[-2::-1]]
        shared = {image: (_shared(steps, image.parts[-2::-1]),) for image in rivals}
        rivals = _best(shared)
        if rivals and shared[rivals[0]] == (0,):
            rivals = [image for image in self.candidates(source, stem) if image in rivals]
        if len(rivals) > 1 and (split := split_in_name(source)):
            rivals = [image for image in rivals if self.split_of(image) == split] or rivals
        return only(rivals, f"{source} names {name[:200]!r}, which")

    @cached_property
    def documents(self) -> dict[Path, object]:
        """The JSON files. One that does not parse is an error if it may have held labels."""
        found = {}
        for path in self.with_suffix(".json"):
            try:
                with parsing(path, "JSON"):
                    found[path] = json.loads(read_text(path), object_hook=_without_pixels)
            except DHTError:
                if self.may_hold_labels(path, LABELS_IN_JSON):
                    raise
        return found

    def may_hold_labels(self, path: Path, signs: re.Pattern[bytes]) -> bool:
        if self.namesakes(path.stem) or not path.is_file() or path.stat().st_size > MAX_BYTES:
            return True
        return bool(signs.search(path.read_bytes()))


def _without_pixels(item: dict[str, object]) -> dict[str, object]:
    item.pop("imageData", None)  # LabelMe's copy of the whole image
    return item


def _best(scores: Mapping[Path, tuple[int, ...]]) -> list[Path]:
    most = max(scores.values(), default=())
    return [image for image, score in scores.items() if score == most]


def _shared(steps: list[str], folders: tuple[str, ...]) -> int:
    pairs = zip(steps, folders, strict=False)
    same = [step == key(folder) for step, folder in pairs]
    return [*same, False].index(False)


def split_in_name(file: Path) -> Split | None:
    """As in `instances_val2017.json`."""
    splits = set(filter(None, map(split_named, words(file.stem))))
    return splits.pop() if len(splits) == 1 else None


def only(images: list[Path], subject: str) -> Path:
    if not images:
        raise DHTError(f"{subject} matches no image. Restore the image, or mend or remove this.")
    if len(images) > 1:
        raise DHTError(f"{subject} fits both {images[0]} and {images[1]}. Give each its own name.")
    return images[0]
