"""Labels in a table: a row for each image, or for each of its boxes or masks."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dht.core.errors import DHTError
from dht.core.geometry import Box, MaskFile, Shape
from dht.core.parallel import ordered_map
from dht.core.sample import Annotation, Sample, Split
from dht.data.files import is_image
from dht.data.names import is_defect_name, key, split_named
from dht.data.readers import masks, sheets
from dht.data.readers.folder import bare, plain, split_in_name
from dht.data.readers.sheets import Row
from dht.data.readers.statements import label_of, one_split
from dht.data.readers.text import read_bytes, read_text

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
TITLE_ROWS = 30  # how far down the header may be
CORNERS = ("xmin", "ymin", "xmax", "ymax")
COLUMNS = {  # the first name is the documented one, and wins over the others
    "image": "image images img file filename path filepath imagepath imagefile imagename".split(),
    "label": ["label", "labels", "class", "classname", "category", "defecttype"],
    "split": ["split", "subset"],
    "group": ["group", "part", "partid", "groupid"],
    "mask": ["mask", "maskpath", "maskfile"],
    **{corner: [corner] for corner in CORNERS},
}
NO_VALUE = {"", "#n/a", "n/a", "nan", "null", "#ref!", "#value!", "#name?", "#div/0!", "-", "?"}

type Cells = dict[str, str]


class NoLabelsError(DHTError):
    """A table of something else."""


def read(path: Path, allows: Callable[[Path], bool] = lambda _: True) -> list[Sample]:
    rows = dict(rows_of(path))
    files = _Files(path, [cells["image"] for cells in rows.values()], allows)
    found: dict[Path, tuple[int, Sample]] = {}
    for number, cells in rows.items():
        sample = _sample(files, cells, f"{path}, row {number}")
        first, earlier = found.setdefault(sample.path, (number, sample))
        marks = tuple(dict.fromkeys((*earlier.annotations, *sample.annotations)))
        are_drawn = earlier.annotations and sample.annotations  # then classes may differ
        is_same = are_drawn or key(earlier.label) == key(sample.label)
        if not is_same or earlier.split != sample.split:
            raise DHTError(
                f"{path}, row {number} and row {first} disagree about {cells['image']}. Keep one."
            )
        label = label_of(marks) if marks else earlier.label
        found[sample.path] = first, replace(earlier, label=label, annotations=marks)
    return list(ordered_map(masks.checked, [sample for _, sample in found.values()]))


def may_list_images(path: Path) -> bool:
    """False for text that is plainly of something else, and for a model's own answers."""
    if path.suffix.lower().startswith(".xls"):
        return True
    data = read_bytes(path)
    text = data.replace(b"\0", b"").decode("latin-1")  # file suffixes are ASCII in any encoding
    if "decision,reason" in text.partition("\n")[0]:  # as `dht predict` writes it
        return False
    return bytes(4) in data or bool(sheets.IMAGE_NAME.search(text))


def names_a_defect(path: Path) -> bool:
    """Whether a row has an image's name and a defect's, whatever its columns are called."""
    if path.suffix.lower().startswith(".xls"):
        rows = [row for sheet in sheets.workbook(path) for row in sheet]
    else:
        rows = [re.split(r'[,;\t|"]', line) for line in read_text(path).splitlines()]
    listing = (row for row in rows if any(is_image(cell.strip()) for cell in row))
    return any(is_defect_name(c) for row in listing for c in row if not is_image(c.strip()))


def joined(tables: dict[Path, list[Sample]]) -> list[Sample]:
    """Several tables as one. `train.csv` and `test.csv` name their rows' split."""
    found: dict[Path, tuple[Path, Sample]] = {}
    for path, samples in tables.items():
        for sample in samples:
            first, earlier = found.setdefault(sample.path, (path, sample))
            if key(earlier.label) != key(sample.label):
                raise DHTError(f"{first} and {path} disagree about {sample.path}. Keep one.")
            named = split_in_name(path) if len(tables) > 1 else None
            split = one_split(earlier.split, sample.split or named)
            found[sample.path] = first, replace(earlier, split=split)
    return [sample for _, sample in found.values()]


def rows_of(path: Path) -> Iterator[tuple[int, Cells]]:
    """By number. A column of no meaning here goes by its own heading."""
    tables = [(rows, *head) for rows in _grids(path) if (head := _head(rows, path))]
    if not tables:
        raise NoLabelsError(
            f"{path} has no header row with the columns 'image' and 'label'. Add one."
        )
    if len(tables) > 1:
        raise DHTError(f"{path} has labels on {len(tables)} sheets. Keep them on one.")
    rows, start, header, known = tables[0]
    columns = known | {
        name: at
        for at, name in enumerate(header)
        if name.strip() and name not in COLUMNS and at not in known.values()
    }
    for number, row in enumerate(rows[start:], start + 1):
        if not any(cell.strip() for cell in row) or row == header:
            continue
        if any(cell.strip() for cell in row[len(header) :]):
            raise DHTError(
                f"{path}, row {number} has more cells than the header. "
                "Quote names that hold commas."
            )
        yield (
            number,
            {name: row[at].strip() if at < len(row) else "" for name, at in columns.items()},
        )


def _grids(path: Path) -> list[list[Row]]:
    """A workbook's sheets, or the text under the first delimiter that gives it columns."""
    if path.suffix.lower().startswith(".xls"):
        return sheets.workbook(path)
    top = read_text(path)[:100_000].splitlines()[:TITLE_ROWS]
    for delimiter in ",;\t|":
        if _head([[cell.strip('" ') for cell in line.split(delimiter)] for line in top], path):
            return [sheets.delimited(path, delimiter)]
    return []


def _head(rows: list[Row], path: Path) -> tuple[int, Row, dict[str, int]] | None:
    """Where the data starts, the header, and where each column is."""
    for top, row in enumerate(rows[:TITLE_ROWS]):
        if columns := _columns(row, path):
            return top + 1, row, columns
    header = _implied_header([row for row in rows if any(cell.strip() for cell in row)])
    return (0, header, {name: at for at, name in enumerate(header)}) if header else None


def _implied_header(rows: list[Row]) -> Row | None:
    """For the few tables without a header whose columns can mean only one thing."""
    first = [cell.strip() for cell in rows[0]] if rows else []
    while first and not first[-1]:
        first.pop()
    if len(first) == 2 and is_image(first[1]) and not re.fullmatch(r"\d*", first[0]):
        return None if is_image(first[0]) or split_named(first[0]) else ["label", "image"]
    if len(first) < 2 or not is_image(first[0]) or any(map(is_image, first[1:])):
        return None
    if len(first) == 2 and not split_named(first[1]) and not re.fullmatch(r"\d*\.\d+", first[1]):
        return ["image", "label"]
    if len(first) == 3 and split_named(first[2]):
        return ["image", "label", "split"]
    if len(first) == 6 and all(cell.isdigit() for cell in first[1:5]):  # as RetinaNet takes boxes
        return ["image", *CORNERS, "label"]
    return None


def _columns(row: Row, path: Path) -> dict[str, int] | None:
    """Where each column is, if `row` is a header."""
    cells, found = [bare(cell) for cell in row], {}
    for column, names in COLUMNS.items():
        wanted = [column] if column in cells else names
        found[column] = [index for index, cell in enumerate(cells) if cell in wanted]
    if not (found["image"] and found["label"]):
        return None
    for column, places in found.items():
        if len(places) > 1:
            rivals = " and ".join(f"'{row[place].strip()}'" for place in places)
            raise DHTError(
                f"{path}: {rivals} could each be the {column}. Name only one '{column}'."
            )
    return {column: places[0] for column, places in found.items() if places}


class _Files:
    """Finds a row's file, whatever the case or Unicode form that its name was typed in."""

    def __init__(self, table: Path, names: list[str], allows: Callable[[Path], bool]) -> None:
        """Paths start from the table's folder, unless none does and some start from `images/`
        or, as in VisA, from one folder up."""
        self._allows = allows
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        above = Path(os.path.normpath(table.parent / ".."))
        for self.base in (table.parent, table.parent / "images", above):
            if any(map(self.find, names)):
                break

    def find(self, name: str) -> Path | None:
        relative = Path(name.replace("\\", "/"))
        with suppress(OSError, ValueError):  # not even a possible name
            if not self._allows(path := self.base / relative):
                return None
            if path.is_file():
                return path
            path = self.base
            for step in relative.parts:
                (path,) = self._listing(path).get(plain(step), [])
            return path if self._allows(path) and path.is_file() else None
        return None

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for entry in folder.iterdir():
                listing.setdefault(plain(entry.name), []).append(entry)
        return self._listings[folder]


def _sample(files: _Files, cells: Cells, place: str) -> Sample:
    image = _existing(files, cells, "image", place)
    label = cells["label"]
    if key(label) in NO_VALUE or "\n" in label:
        raise DHTError(
            f"{place}: {cells['image']} has no usable label ({label[:50]!r}). "
            "Fill it in, or remove the row."
        )
    marks = (Annotation(label, shape),) if (shape := _shape(files, cells, place)) else ()
    return Sample(image, label, *split_and_group(cells, place), marks)


def split_and_group(cells: Cells, place: str) -> tuple[Split | None, str | None]:
    split = split_named(cells.get("split", ""))
    if cells.get("split") and split is None:
        raise DHTError(f"{place}: the split {cells['split'][:50]!r} is not train, val or test.")
    group = key(cells.get("group", ""))
    if re.fullmatch(r"[\d.]+e\+\d\d", group):  # a number as a narrow column shows it
        with suppress(ValueError):
            group = f"{float(group):.0f}"
    return split, None if group in NO_VALUE else group


def _existing(files: _Files, cells: Cells, column: str, place: str) -> Path:
    if (file := files.find(cells[column])) is None:
        raise DHTError(
            f"{place}: there is no {column} {cells[column][:200]!r}. Paths start from the table's "
            "folder; mend or remove the row."
        )
    return file


def _shape(files: _Files, cells: Cells, place: str) -> Shape | None:
    if is_image(cells.get("mask", "")):
        return MaskFile(_existing(files, cells, "mask", place))
    corners = [cells.get(corner, "") for corner in CORNERS]
    if all(key(corner) in NO_VALUE for corner in corners):
        return None
    try:
        return Box.between(*map(float, corners))
    except ValueError as error:
        raise DHTError(
            f"{place}: the box {', '.join(corners):.80} is not four numbers such as 12.5. Mend it."
        ) from error
