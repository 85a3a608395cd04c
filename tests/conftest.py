import io
import os
import shutil
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest
from helpers import write_set
from hypothesis import settings

import dht
from dht.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["DHT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_set(root / "train", {"good": 40, "pit": 24, "scratch": 24})
    write_set(root / "test", {"good": 10, "pit": 8, "scratch": 8}, start=500)
    return root


@pytest.fixture(scope="session")
def model(data):
    return dht.train(data)


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.dht"
    model.save(path)
    return path


@pytest.fixture
def cli(monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["dht", *map(str, words)])
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exit:
            main()
        out.seek(0)
        return SimpleNamespace(code=exit.value.code or 0, out=out.read(), err=err.getvalue())

    return run


@pytest.fixture(scope="module")
def browser():
    """While it is open, Playwright's event loop holds this thread, and `asyncio.run` fails."""
    from playwright.sync_api import sync_playwright

    if not (path := os.environ.get("CHROMIUM") or shutil.which("chromium")):
        pytest.skip("Chromium is not on PATH, and $CHROMIUM does not name it")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A page whose script errors and dialogs fail the test."""
    page, troubles = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    yield page
    page.close()
    assert not troubles
