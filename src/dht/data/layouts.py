"""Recognises how a data set lies on disk, and lists its samples. Readers are chosen only here."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from dht.core.errors import DHTError
from dht.core.geometry import MaskFile
from dht.core.parallel import ordered_map
from dht.core.sample import Dataset, Sample
from dht.data import agreement
from dht.data import good_only as good_parts
from dht.data.files import is_image, walk
from dht.data.names import GOOD, good_classes, is_defect_name, is_good_name, key, match
from dht.data.readers import (
    app_labels,
    class_folders,
    coco,
    dagm,
    label_studio,
    labelme,
    masks,
    neu,
    roboflow,
    table,
    voc,
    yolo,
)
from dht.data.readers.folder import Folder
from dht.data.readers.statements import Statement, defects_first, merged

Task = Literal["defect", "texture"]
type Reader = Callable[[Folder], Iterable[Statement]]

FILE_READERS: dict[str, Reader] = {  # of files that may be named as DATA
    "COCO JSON": coco.read,
    "LabelMe": labelme.read,
    "Label Studio": label_studio.read,
    "Roboflow": roboflow.read,
}
READERS = FILE_READERS | {"Pascal VOC": voc.read, "YOLO": yolo.read}  # the first one's shapes count
CLASS_FOLDERS = "class folders"
APP = "the app's labels"
KOLEKTOR_PART = re.compile(r"kos\d+")


@dataclass(frozen=True)
class Found(Dataset):
    unlabelled: tuple[Path, ...] = ()  # images that are left out, because nothing labels them


@dataclass(frozen=True)
class Contents:
    """A folder as it was before `dht app` saved any label at its top."""

    folder: Folder
    dataset: Dataset
    folder_names: dict[Path, str]  # where they may be classes, or just as well lots or days
    trouble: str | None = None  # why the labels that are there could not be read

    def with_entries(self, entries: Mapping[str, app_labels.Entry]) -> Dataset:
        samples = _overruled(self.folder, self.dataset.samples, self.folder.root, entries)
        layout = f"{self.dataset.layout} and {APP}" if self.dataset.samples else APP
        return Dataset(samples, layout, self.dataset.notes, str(self.folder.root))


def contents(root: Path) -> Contents:
    """For `dht app`, which reads nothing that a link or a label file names outside `root`.

    `root` is resolved.
    """
    links = (Path(top, name) for top, *kinds in os.walk(root) for kind in kinds for name in kind)
    outside = {
        link
        for link in links
        if link.is_symlink() and not Path(os.path.realpath(link)).is_relative_to(root)
    }
    folder = _folder(root, [f for f in map(Path, walk(root, outside)) if f not in outside])
    folder = replace(folder, is_closed=True)
    try:
        found = _before_the_app(folder, False, None)
    except DHTError as error:
        return Contents(folder, Dataset([], APP), {}, str(error))
    inside = {*folder.images, *folder.masks}
    samples = [sample for sample in found.dataset.samples if inside.issuperset(_files_of(sample))]
    notes = [f"Links that lead out of the folder were not followed: {len(outside):,}."]
    samples = defects_first(one_spelling(samples), None)
    dataset = Dataset(samples, found.dataset.layout, tuple(notes if outside else ()))
    return replace(found, dataset=dataset)


def _files_of(sample: Sample) -> list[Path]:
    shapes = (each.shape for each in sample.annotations)
    return [sample.path, *(shape.path for shape in shapes if isinstance(shape, MaskFile))]


def _before_the_app(folder: Folder, good_only: bool, good: str | None) -> Contents:
    """Images that are labelled in the app were not sorted by class. So here, folders count as
    classes only if the name of one says good, or names a defect."""
    others = replace(folder, files=[f for f in folder.files if f.name not in app_labels.FILES])
    dataset, names = _recognise(others, good_only, good), {}
    classes = sorted({sample.label for sample in dataset.samples})
    has_good = bool(match(good or "", classes) or good_classes(classes))
    is_named = has_good or any(map(is_defect_name, classes))
    is_drawn = any(sample.annotations for sample in dataset.samples)
    if dataset.layout == CLASS_FOLDERS and not (is_named or is_drawn):
        names = {sample.path: sample.label for sample in dataset.samples if len(classes) > 1}
        dataset = Dataset([], CLASS_FOLDERS)
    inner = {file.parent for file in _app_tables(folder)} - {folder.root}
    for place in sorted(inner, key=lambda place: -len(place.parts)):
        samples = _overruled(folder, dataset.samples, place, app_labels.read(place))
        dataset = replace(dataset, samples=samples)
    return Contents(folder, dataset, names)


def _app_tables(folder: Folder) -> list[Path]:
    return [file for file in folder.files if file.name == app_labels.TABLE]


def _overruled(
    folder: Folder, samples: list[Sample], place: Path, entries: Mapping[str, app_labels.Entry]
) -> list[Sample]:
    """`entries` name images from `place`. One whose image is gone is passed over."""
    by_path, images = {sample.path: sample for sample in samples}, {*folder.images}
    for name, entry in entries.items():
        earlier = by_path.pop(path := place / name, None)
        if entry.label and path in images:
            earlier = earlier or _placed(folder, Sample(path, entry.label))
            split, group = table.split_and_group(entry.cells, f"{app_labels.TABLE}, {name}")
            by_path[path] = Sample(
                path, entry.label, split or earlier.split, group or earlier.group, entry.shapes
            )
    return list(by_path.values())


def find_samples(
    data: str | os.PathLike[str],
    task: Task = "defect",
    good_only: bool = False,
    good: str | None = None,
) -> Found:
    """With `good_only`, all but the test split is labelled `good`, or as `good` names it."""
    path = Path(data)
    folder, dataset = _read(path, good_only, good)
    samples, notes = defects_first(one_spelling(dataset.samples), good), list(dataset.notes)
    if good_only and folder and dataset.layout == CLASS_FOLDERS:
        samples, label, loose = good_parts.sorted_out(folder, samples, good)
        samples += _samples(folder, dict.fromkeys(loose, label))
    if not samples:
        raise DHTError(
            f"the images in {path} have no labels. Put them in one folder for each class, or name "
            "a table with the columns 'image' and 'label'. If all are good, use --good-only. "
            "`dht app` labels them in a browser."
            if folder
            else f"{path} lists no image."
        )
    unlabelled = sorted({*folder.images} - {sample.path for sample in samples}) if folder else []
    if unlabelled:
        notes.append(_left_out(unlabelled, dataset.layout))
    if task == "texture":
        samples = [replace(sample, label=dagm.texture_of(sample.path)) for sample in samples]
        samples = one_spelling(samples)
    if good_only:
        count, samples = len(samples), good_parts.from_labels(path, samples, good)
        if count > len(samples):
            notes.append(f"{count - len(samples)} images of defects are not trained on.")
    return Found(roboflow.grouped(samples), dataset.layout, tuple(notes), None, tuple(unlabelled))


def one_spelling(samples: list[Sample]) -> list[Sample]:
    """`Scratch` and `scratch` are one class, spelt as the training rows first spell it."""
    spelling: dict[str, str] = {}

    def spelt(label: str) -> str:
        legible = label.encode(errors="surrogateescape").decode(errors="backslashreplace")
        return spelling.setdefault(
            key(label), unicodedata.normalize("NFC", " ".join(legible.split()))
        )

    for sample in sorted(samples, key=lambda sample: sample.split == "test"):
        spelt(sample.label)
    return [
        replace(
            sample,
            label=spelt(sample.label),
            annotations=tuple(replace(a, label=spelt(a.label)) for a in sample.annotations),
        )
        for sample in samples
    ]


def _read(path: Path, good_only: bool, good: str | None) -> tuple[Folder | None, Dataset]:
    suffix = path.suffix.lower()
    if not path.exists():
        raise DHTError(f"{path} does not exist. Name a folder of images, or a labels file.")
    if path.is_dir() or suffix in (".yaml", ".yml") or path.name in app_labels.FILES:
        folder = _listed(path if path.is_dir() else path.parent)
        if _app_tables(folder):
            found = _before_the_app(folder, good_only, good)
            dataset = found.with_entries(app_labels.read(folder.root))
        else:
            dataset = _recognise(folder, good_only, good)
        notes = [
            f"{len(folder.masks)} masks were not taken as samples, such as {mask}."
            for mask in folder.masks[:1]
        ]
        return folder, replace(dataset, notes=(*dataset.notes, *notes))
    if suffix == ".json" or path.name == roboflow.CLASSES:
        root = path.parent.parent if key(path.parent.name) == "annotations" else path.parent
        return None, _from_export(replace(_listed(root), files=[path]), good)
    if suffix in table.SUFFIXES:
        return None, Dataset(table.read(path), "a table")
    raise DHTError(f"{path} is neither a folder nor a .csv, .tsv, .xlsx, .json or .yaml file.")


def _from_export(folder: Folder, good: str | None) -> Dataset:
    """Only the images that it lists, though their folders and the app have their say."""
    said, layout = _statements(folder, FILE_READERS)
    in_folders = class_folders.read(folder).labels
    if len(classes := sorted({key(label) for label in in_folders.values()})) > 1:
        agreement.check_good_folders(in_folders, said, _goods(classes, good))
    entries = {n: e for n, e in app_labels.read(folder.root).items() if folder.root / n in said}
    corrected = {folder.root / name for name in entries}
    agreement.check_defect_folders(
        in_folders, {i: s for i, s in said.items() if i not in corrected}
    )
    dataset = _from_statements(folder, said, layout)
    return replace(dataset, samples=_overruled(folder, dataset.samples, folder.root, entries))


def _goods(classes: list[str], named: str | None) -> list[str]:
    """Keys. Where no folder has the given name, the usual ones still count."""
    given = [key(named)] if named else []
    return given if {*given} & {*classes} else [*given, *good_classes(classes)]


def _listed(root: Path) -> Folder:
    folder = _folder(root, [Path(file) for file in walk(root)])
    if not (folder.images or folder.masks):
        raise DHTError(f"{root} holds no image. Put the images in one folder for each class.")
    return folder


def _folder(root: Path, files: list[Path]) -> Folder:
    images = [file for file in files if is_image(file)]
    drawn = masks.find_masks(root, images)
    return Folder(root, files, [image for image in images if image not in drawn], sorted(drawn))


def _recognise(folder: Folder, good_only: bool, good: str | None) -> Dataset:
    if listed := merged(dagm.read(folder)):
        return Dataset([_placed(folder, each.sample()) for each in listed.values()], "DAGM")
    sorting, paired = class_folders.read(folder), masks.pairs(folder)
    said, layout = _statements(folder, READERS)
    classes = sorted({key(label) for label in sorting.labels.values()})
    is_wrapped = len(classes) == 1 and classes[0] in class_folders.WRAPPERS and (said or paired)
    in_folders, classes = ({}, []) if is_wrapped else (sorting.labels, classes)
    goods = _goods(classes, good)
    agreement.check_good_folders(in_folders, said, goods)
    are_sorted = len(classes) > 1 and bool({*goods} & {*classes}) and not sorting.doubt
    tables = _tables(folder, is_deep=good_only or len(classes) < 2)
    drawn = {name for each in said.values() for name in each.defects}
    # Shapes that were drawn on the images of class folders leave the folders in charge.
    if said and not (are_sorted or (len(classes) > 1 and drawn and drawn <= {*classes})):
        dataset = _annotated(folder, in_folders, tables, said, layout)
    elif len(classes) < 2 and (named := neu.read(folder)):
        dataset = Dataset(_samples(folder, named), "NEU")
    elif len(classes) < 2 and tables:
        dataset = Dataset([_placed(folder, each) for each in table.joined(tables)], "a table")
    elif not said and _masks_are_labels(folder, in_folders, paired):
        said = merged(masks.read(folder))
        agreement.check_good_folders(in_folders, said, goods)
        return _annotated(folder, in_folders, tables, said, "images with masks")
    elif sorting.doubt:
        raise DHTError(sorting.doubt)
    else:
        for path, rows in tables.items():
            agreement.check_table_with_folders(path, rows, in_folders)
        dataset = _sorted(folder, in_folders, said)
    if not paired:
        return dataset
    outlined = ordered_map(
        lambda s: masks.attached(s, paired.get(s.path, []), goods), dataset.samples
    )
    return replace(dataset, samples=list(outlined))


def _tables(folder: Folder, *, is_deep: bool) -> dict[Path, list[Sample]]:
    """The tables of labels at the top, or with `is_deep` anywhere."""
    found = {}
    for path in folder.with_suffix(".csv", ".tsv", ".xlsx"):
        if (is_deep or path.parent == folder.root) and path.name not in roboflow.TABLES:
            with suppress(table.NoLabelsError):
                if table.may_list_images(path):
                    found[path] = table.read(path, folder.allows)
    return found


def _statements(folder: Folder, readers: dict[str, Reader]) -> tuple[dict[Path, Statement], str]:
    """From every format that is there, since any of them may know of a defect."""
    found = {name: each for name, read in readers.items() if (each := list(read(folder)))}
    return merged(s for each in found.values() for s in each), " and ".join(found)


def _masks_are_labels(
    folder: Folder, in_folders: dict[Path, str], paired: dict[Path, list[Path]]
) -> bool:
    classes = sorted({key(label) for label in in_folders.values()})
    if not folder.masks or not classes:
        return bool(folder.masks)
    is_named = good_classes(classes) or any(map(is_defect_name, classes))
    if len(classes) == 1 and not is_named:
        return True
    return not (is_named and paired.keys() & in_folders.keys()) and masks.are_labels(paired)


def _placed(folder: Folder, sample: Sample) -> Sample:
    part = sample.path.parent.name if KOLEKTOR_PART.fullmatch(sample.path.parent.name) else None
    split = sample.split or folder.split_of(sample.path)
    return replace(sample, split=split, group=sample.group or part)


def _samples(folder: Folder, labels: dict[Path, str]) -> list[Sample]:
    return [_placed(folder, Sample(path, label)) for path, label in labels.items()]


def _sorted(folder: Folder, in_folders: dict[Path, str], said: dict[Path, Statement]) -> Dataset:
    samples = [
        replace(said[image].sample(), label=label) if image in said else Sample(image, label)
        for image, label in in_folders.items()
    ]
    empty = class_folders.empty(folder)
    notes = tuple(f"The folder '{name}' is empty, so it is no class." for name in empty)
    return Dataset([_placed(folder, each) for each in samples], CLASS_FOLDERS, notes)


def _from_statements(folder: Folder, said: dict[Path, Statement], layout: str) -> Dataset:
    samples = [_placed(folder, said[image].sample()) for image in sorted(said)]
    several = sum(len(each.defects) > 1 for each in said.values())
    empty = sum(not each.annotations for each in said.values())
    note = (
        "An image takes the defect class that covers the most area, and is good if its annotation "
        f"is empty. Here {several} have several classes, and {empty} are empty."
    )
    return Dataset(samples, layout, (note,))


def _annotated(
    folder: Folder,
    in_folders: dict[Path, str],
    tables: dict[Path, list[Sample]],
    said: dict[Path, Statement],
    layout: str,
) -> Dataset:
    """Annotations give the labels, and a folder of good parts needs none."""
    for path, rows in tables.items():
        agreement.check_table_with_annotations(path, rows, said)
    agreement.check_defect_folders(in_folders, said)
    dataset = _from_statements(folder, said, layout)
    rest = {image: name for image, name in in_folders.items() if image not in said}
    if any(map(is_defect_name, {*rest.values()})):  # another copy of the set, sorted by class
        return dataset
    good = {image: GOOD for image, name in rest.items() if is_good_name(name)}
    return replace(dataset, samples=[*dataset.samples, *_samples(folder, good)])


def _left_out(images: list[Path], layout: str) -> str:
    remedy = "Move each into its class's folder."
    if layout.endswith(APP):
        remedy = "Label them in `dht app`."
    elif layout != CLASS_FOLDERS:
        remedy = "Give each an annotation, empty if it is good, or put good ones in good/."
    return f"{len(images)} images have no label and are left out, such as {images[0]}. {remedy}"
