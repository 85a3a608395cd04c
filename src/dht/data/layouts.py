"""Recognises how a data set lies on disk, and lists its samples."""

import os
import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Literal

from dht.core.errors import DHTError
from dht.core.sample import Dataset, Sample, Split
from dht.data import boxes, dagm
from dht.data.files import is_clutter, is_image, walk
from dht.data.masks import find_masks
from dht.data.names import (
    GOOD,
    GOOD_NAMES,
    good_class,
    is_defect_name,
    is_good_name,
    key,
    match,
    split_named,
)
from dht.data.tables import TABLE_SUFFIXES, read_table

Task = Literal["defect", "texture"]
HOLDERS = {"image", "images", "img", "imgs", "jpegimages"}  # folders that name no class
NEU = re.compile(
    r"(Cr|In|Pa|PS|RS|Sc|crazing|inclusion|patches|pitted_surface|rolled-in_scale|scratches)_\d+"
)
KOLEKTOR_PART = re.compile(r"kos\d+")


def find_samples(
    data: str | os.PathLike[str],
    task: Task = "defect",
    good_only: bool = False,
    good: str | None = None,
) -> Dataset:
    """With `good_only`, all but the test split is labelled `good`, or as `good` names it."""
    path = Path(data)
    if path.is_dir():
        dataset = _read_folder(path, good_only)
    elif not path.exists():
        raise DHTError(f"{path} does not exist. Name a folder of images, or a labels file.")
    elif path.suffix.lower() in TABLE_SUFFIXES:
        dataset = read_table(path)
    elif path.suffix.lower() == ".json":
        root = path.parent.parent if key(path.parent.name) == "annotations" else path.parent
        images = [Path(file) for file in walk(root) if is_image(file)]
        dataset = _annotated(root, boxes.read_coco(path, images), "COCO JSON")
    else:
        raise DHTError(f"{path} is neither a folder nor a .csv, .tsv, .xlsx or COCO .json file.")
    if not dataset.samples:
        raise DHTError(f"{path} lists no image.")
    samples = dataset.samples
    if task == "texture":
        samples = [replace(sample, label=dagm.texture_of(sample.path)) for sample in samples]
    dataset = replace(dataset, samples=one_spelling(samples))
    return _good_only(path, dataset, good) if good_only else dataset


def _good_only(path: Path, dataset: Dataset, named: str | None) -> Dataset:
    classes = sorted({sample.label for sample in dataset.samples})
    good = match(named, classes) if named else good_class(classes)
    if good is None and (dataset.layout != "class folders" or any(map(is_defect_name, classes))):
        raise DHTError(f"no class in {path} is named as good. Name one with --good.")
    samples = [
        replace(s, label=named or GOOD) if good in (None, s.label) else s
        for s in dataset.samples
        if good in (None, s.label) or s.split == "test"
    ]
    return replace(dataset, samples=samples)


def one_spelling(samples: list[Sample]) -> list[Sample]:
    """`Scratch` and `scratch` are one class, spelt as the training rows first spell it."""
    spelling: dict[str, str] = {}
    for sample in sorted(samples, key=lambda sample: sample.split == "test"):
        legible = os.fsencode(sample.label).decode(errors="backslashreplace")
        spelling.setdefault(key(sample.label), unicodedata.normalize("NFC", legible.strip()))
    return [replace(sample, label=spelling[key(sample.label)]) for sample in samples]


def _read_folder(root: Path, good_only: bool) -> Dataset:
    files = [Path(file) for file in walk(root)]
    images = [file for file in files if is_image(file)]
    if not images:
        raise DHTError(f"{root} holds no image. Put the images in one folder for each class.")
    masks = find_masks(root, images)
    images = [image for image in images if image not in masks]
    dataset = _recognise(root, files, images, masks)
    if not dataset.samples:
        if not (good_only or is_good_name(root.resolve().name)):
            raise DHTError(
                f"the images in {root} have no labels. Put them in one folder for each class, or "
                "name a table with the columns 'image' and 'label'. If all are good, use --good-only."
            )
        dataset = _labelled(root, dict.fromkeys(images, GOOD), "a folder of good parts")
    notes = list(dataset.notes)
    if masks:
        notes.append(f"{len(masks)} masks were not taken as samples, such as {min(masks)}.")
    if unlabelled := set(images) - {sample.path for sample in dataset.samples}:
        notes.append(
            f"{len(unlabelled)} images have no label and are left out, such as {min(unlabelled)}."
        )
    return replace(dataset, notes=tuple(notes))


def _recognise(root: Path, files: list[Path], images: list[Path], masks: set[Path]) -> Dataset:
    if labels := dagm.labels_from_lists(files) or dagm.labels_from_def_folders(images):
        return _labelled(root, labels, "DAGM")
    if labels := dagm.labels_from_masks(images, masks):
        return _labelled(root, labels, "images with masks")
    in_folders = _class_folders(root, images)
    # Boxes drawn on only the defective images of class folders leave the folders in charge.
    by_folder = len({key(sample.label) for sample in in_folders.samples}) > 1
    coco = [
        file for file in files if len(file.relative_to(root).parts) <= 2 and boxes.is_coco(file)
    ]
    for layout, read in (
        ("COCO JSON", lambda: {i: b for f in coco for i, b in boxes.read_coco(f, images).items()}),
        ("Pascal VOC", lambda: boxes.read_voc(images, files)),
        ("YOLO", lambda: boxes.read_yolo(images, files)),
    ):
        if (found := read()) and not (by_folder and _folders_name_classes(in_folders, found)):
            return _annotated(root, found, layout)
    if not by_folder and all(names := [NEU.fullmatch(image.stem) for image in images]):
        return _labelled(root, {i: n[1] for i, n in zip(images, names, strict=True) if n}, "NEU")
    tables = [
        f for f in files if f.parent == root and f.suffix.lower() in (".csv", ".tsv", ".xlsx")
    ]
    if not by_folder and len(tables) == 1:
        return read_table(tables[0])
    for table in tables:
        _check_agreement(table, in_folders)
    return in_folders


def _folders_name_classes(in_folders: Dataset, found: dict[Path, boxes.Boxes]) -> bool:
    folders = {key(sample.label) for sample in in_folders.samples}
    boxed = {key(name) for each in found.values() for name, _ in each}
    return boxed <= folders or bool(folders & GOOD_NAMES)


def _check_agreement(table: Path, in_folders: Dataset) -> None:
    """Folders beside a labels table may be lots or days, and not classes."""
    try:
        listed = {sample.path: sample.label for sample in read_table(table).samples}
    except DHTError:  # some other table
        return
    for sample in in_folders.samples:
        if key(listed.get(sample.path, sample.label)) != key(sample.label):
            raise DHTError(
                f"{table} labels {sample.path} '{listed[sample.path]}', unlike its folder. "
                "Name the table as DATA to use it, or move it away to use the folders."
            )


def _split_of(root: Path, image: Path) -> Split | None:
    folders = image.parent.relative_to(root).parts
    return next(filter(None, map(split_named, folders)), None)


def _labelled(root: Path, labels: dict[Path, str], layout: str) -> Dataset:
    samples = []
    for path, label in labels.items():
        part = path.parent.name if KOLEKTOR_PART.fullmatch(path.parent.name) else None
        samples.append(Sample(path, label, _split_of(root, path), part))
    return Dataset(samples, layout)


def _annotated(root: Path, found: dict[Path, boxes.Boxes], layout: str) -> Dataset:
    dataset = _labelled(root, {path: boxes.label_of(each) for path, each in found.items()}, layout)
    several = sum(len({name for name, _ in each}) > 1 for each in found.values())
    empty = sum(not each for each in found.values())
    note = f"{boxes.RULE} Here {several} have several classes, and {empty} have no box."
    return replace(dataset, notes=(note,))


def _class_folders(root: Path, images: list[Path]) -> Dataset:
    """The class is the first folder on the way that is no split and tells the images apart."""
    ways = {
        folder: [
            name
            for name in folder.relative_to(root).parts
            if not split_named(name) and key(name) not in HOLDERS
        ]
        for folder in {image.parent for image in images}
    }
    ways = {folder: way for folder, way in ways.items() if way}
    depth = 0
    while len({key(way[depth]) for way in ways.values()}) == 1 and all(
        len(way) > depth + 1 for way in ways.values()
    ):
        depth += 1
    labels = {image: ways[image.parent][depth] for image in images if image.parent in ways}
    used = {key(name) for way in ways.values() for name in way}
    places = [root, *(child for child in root.iterdir() if split_named(child.name))]
    empty = {
        folder.name
        for place in places
        for folder in place.glob("*/")
        if key(folder.name) not in used and not is_clutter(folder.name) and not any(walk(folder))
    }
    notes = tuple(f"The folder '{name}' is empty, so it is no class." for name in sorted(empty))
    return replace(_labelled(root, labels, "class folders"), notes=notes)
