"""Rows of cells, from the files that spreadsheets save."""

import csv
import io
import re
from pathlib import Path

from dht.core.errors import DHTError
from dht.data.files import IMAGE_SUFFIXES
from dht.data.readers.text import read_bytes, read_text

type Row = list[str]
IMAGE_NAME = re.compile(rf"(?i)({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b")


def workbook(path: Path) -> list[list[Row]]:
    import openpyxl

    content = read_bytes(path)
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


def delimited(path: Path, delimiter: str) -> list[Row]:
    text = io.StringIO(read_text(path), newline="")
    reader, rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True), list[Row]()
    try:
        for row in reader:
            later = (line for cell in row for line in cell.splitlines()[1:])
            if any(delimiter in line and IMAGE_NAME.search(line) for line in later):
                raise csv.Error("a quote opens here, and takes in the rows below")
            rows.append(row)
    except csv.Error as error:
        raise DHTError(f"{path}, row {len(rows) + 1}: {error}. Check its quotes.") from error
    return rows
