import ast
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from typer.main import get_command

from dht.cli import app

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src"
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
    files = (path for path in SOURCE.rglob("*.*") if path.suffix != ".pyc")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {path.relative_to(SOURCE).as_posix() for path in files} <= set(wheel.namelist())


@pytest.fixture(scope="module")
def names_of_tests():
    files = (ROOT / "tests").rglob("test_*.py")
    return {name for path in files for name in re.findall(r"def (test_\w+)", path.read_text())}


def options_of(command):
    names = (name for each in command.params for name in (*each.opts, *each.secondary_opts))
    return {"--help", *names}


@pytest.fixture(scope="module")
def options():
    return {name: options_of(each) for name, each in get_command(app).commands.items()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_name_only_files_options_and_tests_that_exist(page, options, names_of_tests):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    assert set(re.findall(r"`(test_\w+)`", text)) <= {*names_of_tests, "test_fraction"}
    for command, rest in re.findall(r"\bdht ([a-z]+)( [^`#\n]*--[^`#\n]*)", text):
        assert set(re.findall(r"--[a-z0-9-]+", rest)) <= options[command], command


UNTYPED = re.compile(r"\b(dict|Dict|Mapping|MutableMapping)\[str, (Any|object)\]")


def public_types(node):
    """The annotations that a definition shows its callers, and an alias's value."""
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            if not name.startswith("_") or name.endswith("__"):
                arguments = (each for each in ast.walk(node.args) if isinstance(each, ast.arg))
                yield from filter(None, [node.returns, *(each.annotation for each in arguments)])
        case ast.ClassDef():
            for member in node.body:
                yield from public_types(member)
        case ast.AnnAssign(target=ast.Name(id=name)) if not name.startswith("_"):
            yield node.annotation
        case ast.Assign(value=ast.Subscript() | ast.BinOp()) | ast.TypeAlias():
            yield node.value


def defined(tree):
    for node in tree.body:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name, node
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name, node
            case ast.TypeAlias(name=ast.Name(id=name)):
                yield name, node


def imported(tree):
    """Each name that a module takes from another, as `from a import b` or as `b.c` after it."""
    names = {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    yield from names.values()
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id=name)) if name in names:
                yield f"{names[name]}.{node.attr}"


def untyped_crossings(sources):
    """Names with such a dict that another package imports, or reaches through other types."""
    trees = {module: ast.parse(text) for module, text in sources.items()}
    nodes = {f"{m}.{name}": node for m, tree in trees.items() for name, node in defined(tree)}
    visible = {m: {each.rpartition(".")[2]: each for each in imported(t)} for m, t in trees.items()}
    waiting = [
        name
        for module, tree in trees.items()
        for name in imported(tree)
        if name.split(".")[:2] != module.split(".")[:2]
    ]
    crossing = {}
    while waiting:
        if (name := waiting.pop()) in nodes and name not in crossing:
            module, node = name.rpartition(".")[0], nodes[name]
            types = [*public_types(node), *getattr(node, "bases", ())]
            crossing[name] = " ".join(map(ast.unparse, types))
            words = re.findall(r"\w+", crossing[name])
            waiting += [visible[module].get(word, f"{module}.{word}") for word in words]
    return sorted(name for name, types in crossing.items() if UNTYPED.search(types))


def test_the_search_for_untyped_dicts_follows_imports_fields_and_aliases():
    sources = {
        "dht.a.x": "Row = dict[str, Any]\ntype Rows = list[Row]\nclass Table:\n  rows: Rows\n"
        "def read() -> Table: ...\ndef write(row: dict[str, Any]): ...\n"
        "def inner() -> dict[str, Any]: ...",
        "dht.a.y": "from dht.a.x import inner",
        "dht.b.z": "from dht.a import x\nfrom dht.a.x import write\nx.read()",
    }
    assert untyped_crossings(sources) == ["dht.a.x.Row", "dht.a.x.write"]


def test_no_untyped_dict_crosses_a_package_boundary():
    sources = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts): path.read_text("utf-8")
        for path in SOURCE.rglob("*.py")
    }
    assert untyped_crossings(sources) == []
