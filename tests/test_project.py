import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from helpers import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_slim_install_is_the_full_one_less_training():
    full = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    slim = (ROOT / "requirements-line.txt").read_text().splitlines()[1:]
    assert slim == [each for each in full if not each.startswith(("torch", "safetensors"))]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    files = (path for path in (ROOT / "src").rglob("*.*") if path.suffix != ".pyc")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= set(
            wheel.namelist()
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_name_only_files_options_and_tests_that_exist(page):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    for name in re.findall(r"`(test_\w+)`", text):
        assert f"def {name}(" in tests or name == "test_fraction"
    for command, rest in set(re.findall(r"\bdht ([a-z]+)( [^`#\n]*--[^`#\n]*)", text)):
        usage = run(command, "--help").stdout
        assert [option for option in re.findall(r"--[a-z0-9-]+", rest) if option not in usage] == []
