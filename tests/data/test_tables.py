import unicodedata

import openpyxl
import pytest
from helpers import damaged, save

from dht import DHTError
from dht.data.layouts import find_samples

CLEAN = "image,label,split,group\nimg/größe 1.png,good,train,7\nimg/2.png,Kratzer ä,test,8\n"
EXPECTED = [("größe 1.png", "good", "train", "7"), ("2.png", "Kratzer ä", "test", "8")]


@pytest.fixture
def read(tmp_path):
    save(tmp_path / "img/größe 1.png")
    save(tmp_path / "img/2.png")

    def read(content, name="labels.csv"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [
            (s.path.name, s.label, s.split, s.group) for s in find_samples(tmp_path / name).samples
        ]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("image,label", '"File Name",CLASS').replace("train", "Train"),
        "Line 3, week 12\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN + CLEAN,
        unicodedata.normalize("NFD", CLEAN),
        CLEAN.replace("img/2.png", "IMG/2.PNG").replace(" ", "\xa0"),
        CLEAN.replace("7", "7.0").replace("8", "8.00E+00"),
        CLEAN + "img/2.png,ＫＲＡＴＺＥＲ ä.,test,8",
    ],
    ids=range(18),
)
def test_a_table_as_spreadsheets_save_it(read, text):
    assert read(text) == EXPECTED


@pytest.fixture
def workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for line in ["Line 3", "", *CLEAN.splitlines()]:
        sheet.append([int(cell) if cell.isdigit() else cell for cell in line.split(",")])
    book.save(tmp_path / "labels.xlsx")
    return (tmp_path / "labels.xlsx").read_bytes()


def test_a_workbook(read, workbook):
    assert read(workbook, "labels.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.split("\n", 1)[1], "no header row"),
        (CLEAN.replace("2.png", "3.png"), "row 3: there is no image 'img/3.png'"),
        (CLEAN.replace("good", ""), "row 2.*no usable label"),
        (CLEAN.replace("good", "#N/A"), "row 2.*no usable label"),
        (CLEAN.replace("test", "later"), "row 3: the split 'later'"),
        (CLEAN + "img/2.png,good,test,8", "row 4 and row 3 disagree"),
        ("image,label\nimg/2.png,scratch, deep", "more cells than the header"),
        ("file,path,label\n", "could each be the image"),
        ("image,label\n", "lists no image"),
        ('image,label,note\nimg/2.png,pit,"deep\nimg/3.png,pit,\n', "row 2: a quote opens"),
        ("image,label,mask\nimg/2.png,pit,2_mask.png", "there is no mask"),
        ("image,label,mask\nimg/2.png,ok,img/2.png", "marks a defect"),
    ],
    ids=range(14),
)
def test_an_ambiguous_table_names_the_cause(read, content, cause):
    with pytest.raises(DHTError, match=cause):
        read(content)


def test_a_damaged_table_gives_an_error_or_samples(read, workbook):
    for whole, name, count in ((CLEAN.encode(), "labels.csv", 250), (workbook, "labels.xlsx", 50)):
        for copy in damaged(whole, count):
            try:
                assert read(copy, name)
            except DHTError as error:
                assert name in str(error)


def test_two_columns_need_no_header(read):
    rows = [("größe 1.png", "ok", None, None), ("2.png", "pit", None, None)]
    assert read("img/größe 1.png;ok\nimg/2.png;pit\n") == rows


def test_a_remark_may_have_several_lines(read):
    text = 'image,label,note\nimg/2.png,pit,"deep,\nnear the edge"\n'
    assert read(text) == [("2.png", "pit", None, None)]
