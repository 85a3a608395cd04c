"""Good parts alone: the user's word that the images are good, unless the data says otherwise."""

import re
from dataclasses import replace
from pathlib import Path

from dht.core.errors import DHTError
from dht.core.sample import Sample
from dht.data.names import GOOD, good_class, is_defect_name, is_unlabelled_name, match
from dht.data.readers import table
from dht.data.readers.folder import Folder
from dht.data.readers.text import read_bytes

CVAT_MARK = re.compile(rb"<(box|polygon|polyline|points|ellipse|mask|tag|track) [^>]*\blabel=")


def _good_among(classes: list[str], named: str | None) -> str | None:
    return match(named or "", classes) or good_class(classes)


def from_labels(data: Path, samples: list[Sample], named: str | None) -> list[Sample]:
    """The good class, and the whole test split."""
    classes = sorted({sample.label for sample in samples})
    good = _good_among(classes, named)
    if good is None:
        raise DHTError(
            f"{data} labels its images ({', '.join(classes):.200}), and none as good. "
            "Name the good class with --good, or a folder of good parts."
        )
    if all(sample.split == "test" for sample in samples if sample.label == good):
        if any(sample.split != "test" for sample in samples):
            raise DHTError(f"{data} has good parts in its test split only. Add some for training.")
        samples = [replace(sample, split=None) for sample in samples]
    return [
        replace(sample, label=named or GOOD) if sample.label == good else sample
        for sample in samples
        if sample.label == good or sample.split == "test"
    ]


def sorted_out(
    folder: Folder, samples: list[Sample], named: str | None
) -> tuple[list[Sample], str, list[Path]]:
    """The samples whose folders are classes, the good class, and the other images of that class.

    Folders without a good class among them are lots or days.
    """
    classes = sorted({sample.label for sample in samples})
    good = _good_among(classes, named)
    if good is None:
        if any(sample.annotations for sample in samples):
            return samples, named or GOOD, []
        samples = []
    elif any(sample.label != good and sample.split != "test" for sample in samples):
        return samples, good, []  # a loose image beside the defects' folders may be anything
    known = {sample.path for sample in samples}
    loose = [image for image in folder.images if image not in known and _is_meant(folder, image)]
    if loose:
        _check_no_defect_is_named(folder)
    return samples, good or named or GOOD, loose


def _check_no_defect_is_named(folder: Folder) -> None:
    """In label files of a kind that no reader takes."""
    for path in folder.with_suffix(".xml"):
        if CVAT_MARK.search(read_bytes(path)):
            raise DHTError(f"{path} marks images, in CVAT's own format. Export it as COCO instead.")
    for path in folder.with_suffix(".csv", ".tsv", ".xlsx"):
        if table.may_list_images(path) and table.names_a_defect(path):
            raise DHTError(
                f"{path} names defects, so not every image is good. "
                "Head its columns 'image' and 'label', or move it away."
            )


def _is_meant(folder: Folder, image: Path) -> bool:
    """Whether the user's word covers an image that has no label."""
    steps = folder.steps(image)
    if folder.split_of(image) == "test" or any(map(is_unlabelled_name, steps)):
        return False
    if doubtful := next(filter(is_defect_name, steps), None):
        raise DHTError(
            f"--good-only would take {image} as good, but it lies in '{doubtful}'. Name the good "
            "class with --good, or a folder of good parts alone."
        )
    return True
