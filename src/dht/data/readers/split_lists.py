"""Splits that are given as lists of images, as VOC's ImageSets and YOLO's train.txt do."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dht.core.sample import Split
from dht.data.names import key, split_named
from dht.data.readers.folder import Folder
from dht.data.readers.statements import Statement, one_split
from dht.data.readers.text import read_lines

type Listed = list[tuple[Path, Split]]


def listed(folder: Folder, path: Path, split: Split) -> Listed:
    return [(folder.image_named(line, path), split) for line in read_lines(path) if line]


def in_files(folder: Folder) -> Listed:
    """From the lists that are named after a split. VOC's `Main` wins over its other tasks."""
    lists = {
        path: split
        for path in folder.with_suffix(".txt")
        if (split := split_named(path.stem)) and not folder.namesakes(path.stem)
    }
    main = {path: split for path, split in lists.items() if key(path.parent.name) == "main"}
    return [row for path, split in (main or lists).items() for row in listed(folder, path, split)]


def applied(statements: Iterable[Statement], rows: Listed) -> list[Statement]:
    splits: dict[Path, Split | None] = {}
    for image, split in rows:
        splits[image] = one_split(splits.get(image), split)
    return [replace(each, split=splits.get(each.image)) for each in statements]
