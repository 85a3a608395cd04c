"""The `dht` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import os
import sys
import warnings
from typing import NoReturn

import typer

from dht import __version__
from dht.cli import (
    audit,
    export,
    inspecting,
    judging,
    line,
    pretrain,
    station,
    tolerances,
    training,
    workbench,
)
from dht.cli.output import printable
from dht.core import progress
from dht.core.errors import DHTError
from dht.core.parallel import limit_spinning

app = typer.Typer(
    description="Classify surface defects. New here? Run `dht demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("app")(workbench.workbench)
for command in (
    *(
        training.demo,
        training.train,
        judging.evaluate,
        judging.compare,
        inspecting.predict,
        inspecting.explain,
    ),
    *(audit.audit, judging.thresholds, tolerances.tolerances, judging.info),
    *(export.export, line.serve, line.watch, pretrain.pretrain),
    *(station.run, station.simulate, station.capture),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _version(
    version: bool = typer.Option(False, "--version", description="Print the version."),
) -> None:
    if version:
        print(f"dht-vision {__version__}")
        raise typer.Exit


def _fail(message: str) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(1)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    limit_spinning()
    warnings.filterwarnings("ignore", module="PIL")  # about files that get their own message
    try:
        with progress.shown(os.environ.get("RANK", "0") == "0"):
            app()
    except DHTError as error:
        _fail(str(error))
    except ModuleNotFoundError as error:
        _fail(f"this command needs the package '{error.name}'. Install dht-vision in full.")
    except MemoryError:
        _fail("out of memory. Close other programs, or use smaller images.")
    except OSError as error:
        _fail(
            f"{error.filename}: {error.strerror}."
            if error.filename
            else f"{error.strerror or error}."
        )
