"""What differs on Windows, as far as it can be played on another system."""

import mimetypes
import sys
from pathlib import Path

from fastapi.testclient import TestClient

from dht.app.service import create_app
from dht.cli.output import csv_rows
from dht.core import storage


def test_a_file_is_replaced_once_its_reader_lets_go_as_on_windows(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(13, "in use")] * 2, Path.replace

    def as_on_windows(path, target):
        if refusals:
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    storage.write(tmp_path / "model.dht", b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"new"]


def test_scripts_keep_their_type_whatever_the_registry_says(inspector, monkeypatch):
    mimetypes.init()
    monkeypatch.setitem(mimetypes.types_map, ".js", "text/plain")
    with TestClient(create_app(inspector), "http://localhost") as client:
        assert client.get("/page/ui.js").headers["content-type"].startswith("text/javascript")


def test_csv_is_marked_as_utf8_for_excel_on_windows(tmp_path, monkeypatch):
    with (tmp_path / "out.csv").open("w", encoding="cp1252") as out, monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(sys, "stdout", out)
        csv_rows(["划痕"])
    content = (tmp_path / "out.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbfimage,") and "划痕".encode() in content
