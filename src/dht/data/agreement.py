"""Where a data set labels an image in two ways, both must say the same."""

from collections.abc import Collection
from pathlib import Path

from dht.core.errors import DHTError
from dht.core.sample import Sample
from dht.data.names import good_classes, is_defect_name, is_good_name, key
from dht.data.readers.statements import Statement

GENERAL = ("anomaly", "bad", "defect", "defective", "ng")  # folders that a table may subdivide


def check_good_folders(
    in_folders: dict[Path, str], said: dict[Path, Statement], goods: Collection[str]
) -> None:
    for image, statement in said.items():
        if statement.defects - {*goods} and key(in_folders.get(image, "")) in goods:
            raise DHTError(
                f"{statement.source} marks a defect in {image}, which lies among the good images. "
                "Move the image, or mend the annotation."
            )


def check_defect_folders(in_folders: dict[Path, str], said: dict[Path, Statement]) -> None:
    """Before an empty annotation makes an image good. A lone folder names the set, not a class."""
    names = {*in_folders.values()}
    defective = set(filter(is_defect_name, names)) if len(names) > 1 else set()
    for image, statement in said.items():
        if not statement.defects and in_folders.get(image) in defective:
            raise DHTError(
                f"{statement.source} finds no defect in {image}, which lies in "
                f"'{in_folders[image]}'. Mark the defect, or move the image."
            )


def check_table_with_folders(path: Path, rows: list[Sample], in_folders: dict[Path, str]) -> None:
    """Folders beside a table may be lots or days, and not classes."""
    for row in rows:
        name = in_folders.get(row.path, row.label)
        is_finer = key(name) in GENERAL and not is_good_name(row.label)
        if key(name) != key(row.label) and not is_finer:
            raise DHTError(
                f"{path} labels {row.path} '{row.label}', unlike its folder. "
                "Name the table as DATA to use it, or move it away to use the folders."
            )


def check_table_with_annotations(
    path: Path, rows: list[Sample], said: dict[Path, Statement]
) -> None:
    goods = good_classes(sorted({row.label for row in rows}))
    for row in (row for row in rows if row.path in said):
        is_known = goods or is_defect_name(row.label)
        if is_known and (row.label in goods) == bool(said[row.path].defects):
            raise DHTError(
                f"{path} and {said[row.path].source} disagree about whether {row.path} is good. "
                "Keep the right one."
            )
