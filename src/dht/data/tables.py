"""Labels in a table, as spreadsheets save it: CSV, TSV or xlsx."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dht.core.errors import DHTError
from dht.core.sample import Dataset, Sample
from dht.data.names import key, split_named, words

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
MAX_BYTES = 200_000_000
TITLE_ROWS = 30  # how far down the header may be
COLUMNS = {  # the first name is the documented one, and wins over the others
    "image": "image images img file filename path filepath imagepath imagefile imagename".split(),
    "label": ["label", "labels", "class", "classname", "category", "defecttype"],
    "split": ["split", "subset"],
    "group": ["group", "part", "partid", "groupid"],
}
NO_VALUE = {"", "#n/a", "n/a", "nan", "null", "#ref!", "#value!", "#name?", "#div/0!", "-", "?"}

Row = list[str]


def read_text(path: Path) -> str:
    try:
        return _read(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DHTError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8').") from error


def _read(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise DHTError(f"{path} is past the limit of {MAX_BYTES // 10**6} MB for a labels file.")
    return path.read_bytes()


def _sheets(path: Path) -> list[list[Row]]:
    import openpyxl

    content = _read(path)
    try:
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers state too few rows
        return [
            [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
            for sheet in book.worksheets
        ]
    except Exception as error:  # zip, XML and openpyxl each raise their own kinds
        raise DHTError(f"{path} is not a readable workbook. Save it again as .xlsx.") from error


def _delimited(path: Path) -> Iterator[list[Row]]:
    """The text under each delimiter that gives it a header."""
    text = read_text(path)
    top = text[:100_000].splitlines()[:TITLE_ROWS]
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            if any(_columns(line.split(delimiter), path) for line in top):
                yield list(reader)
                return
        except csv.Error as error:
            raise DHTError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from error


def _columns(row: Row, path: Path) -> dict[str, int] | None:
    """Where each column is, if `row` is a header."""
    cells, found = ["".join(words(cell)) for cell in row], {}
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


def read_table(path: Path) -> Dataset:
    grids = _sheets(path) if path.suffix.lower().startswith(".xls") else _delimited(path)
    tables = []
    for rows in grids:
        for top, row in enumerate(rows[:TITLE_ROWS]):
            if columns := _columns(row, path):
                tables.append((rows, top, columns))
                break
    if not tables:
        raise DHTError(f"{path} has no header row with the columns 'image' and 'label'. Add one.")
    if len(tables) > 1:
        raise DHTError(f"{path} has labels on {len(tables)} sheets. Keep them on one.")
    return Dataset(_samples(path, *tables[0]), "a table")


def _samples(path: Path, rows: list[Row], top: int, columns: dict[str, int]) -> list[Sample]:
    header, found = rows[top], dict[Path, tuple[int, Sample]]()
    for number, row in enumerate(rows[top + 1 :], top + 2):
        if not any(cell.strip() for cell in row) or row == header:
            continue
        place = f"{path}, row {number}"
        if any(cell.strip() for cell in row[len(header) :]):
            raise DHTError(f"{place} has more cells than the header. Quote names that hold commas.")
        cells = {name: row[at].strip() if at < len(row) else "" for name, at in columns.items()}
        sample = _sample(path.parent, cells, place)
        first, earlier = found.setdefault(sample.path, (number, sample))
        if (key(earlier.label), earlier.split) != (key(sample.label), sample.split):
            raise DHTError(f"{place} and row {first} disagree about {cells['image']}. Keep one.")
    return [sample for _, sample in found.values()]


def _sample(folder: Path, cells: dict[str, str], place: str) -> Sample:
    image = folder / cells["image"].replace("\\", "/")
    try:
        exists = image.is_file()
    except OSError:  # not even a possible name
        exists = False
    if not exists:
        raise DHTError(
            f"{place}: there is no image {cells['image'][:200]!r}. Paths start from the table's "
            "folder; mend or remove the row."
        )
    if key(cells["label"]) in NO_VALUE or "\n" in cells["label"]:
        raise DHTError(
            f"{place}: {cells['image']} has no usable label ({cells['label'][:50]!r}). "
            "Fill it in, or remove the row."
        )
    split = split_named(cells.get("split", ""))
    if cells.get("split") and split is None:
        raise DHTError(f"{place}: the split {cells['split'][:50]!r} is not train, val or test.")
    group = key(cells.get("group", ""))
    if re.fullmatch(r"[\d.]+e\+\d\d", group):  # a number as a narrow column shows it
        with suppress(ValueError):
            group = f"{float(group):.0f}"
    return Sample(image, cells["label"], split, None if group in NO_VALUE else group)
