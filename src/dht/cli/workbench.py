"""The command that opens the workbench."""

import os
import sys
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dht.cli import line, options
from dht.core import progress

if TYPE_CHECKING:
    import numpy as np

DEMO = {"good": 180, "scratch": 24, "pit": 24, "stain": 12}


def workbench(
    folder: Annotated[
        Path, Argument(description="Your images, labelled or not. They are never changed.")
    ],
    host: line.Host = "127.0.0.1",
    port: line.Port = 8000,
    token: line.Token = None,
    model: Annotated[
        Path | None,
        Option(description="The file that a release replaces; line.dht in FOLDER by default."),
    ] = None,
    log: Annotated[
        Path | None, Option(description="The inspection log; one in FOLDER by default.")
    ] = None,
    golden: line.Golden = None,
    keep_mb: line.KeepMb = 1000,
    sample: line.Share = 0.01,
    demo: Annotated[
        bool,
        Option("--demo", description="If FOLDER is new, fill it with generated images to try."),
    ] = False,
    browser: Annotated[bool, Option(description="Open the app in a browser.")] = True,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Label, train, judge, release and review, in a browser."""
    from dht.app.server import Server, listen, url_of
    from dht.app.workbench.routes import create_workbench_app
    from dht.app.workbench.workbench import opened

    if demo:
        _generate(folder)
    if model:
        options.check_output(model, log)
    with listen(host, port, token) as listener, line.showing_events(), ExitStack() as stack:
        with progress.busy(f"Reading {folder}"):
            bench = stack.enter_context(
                opened(
                    *(folder, model, log, golden),
                    keep_bytes=keep_mb * 1e6, sample=sample, engine=engine, device=device,
                )
            )  # fmt: skip
        bench.group_images()
        server, url = Server(create_workbench_app(bench, token), listener), url_of(host, listener)
        if browser and _has_a_desktop():
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        said = f"The app for {folder} is at {url} until you press Ctrl+C here."
        line.run_until_stopped([server], bench.inspector, said)


def demo_parts() -> Iterator[tuple[str, str, np.ndarray]]:
    """Each one's file name, kind and pixels, unsorted as a camera leaves them."""
    import numpy as np

    from dht.data.synthetic import surface

    rng = np.random.default_rng(0)
    kinds = rng.permutation([kind for kind, count in DEMO.items() for _ in range(count)])
    for number, kind in enumerate(kinds.tolist(), 1):
        yield f"part-{number:04}.png", kind, surface(kind, rng)


def _generate(folder: Path) -> None:
    from PIL import Image

    if folder.exists() and any(folder.iterdir()):
        return progress.note(f"{folder} is not empty, so no image was generated.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, _, pixels in demo_parts():
        Image.fromarray(pixels).save(folder / name)


def _has_a_desktop() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    has_display = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return bool(has_display) and sys.stderr.isatty()
