"""Commands that put a model on the line."""

import logging
import signal
import threading
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dht
from dht.cli import options
from dht.core import progress
from dht.core.errors import DHTError

LOG = Path("inspections.sqlite")
Golden = Annotated[Path | None, Option(help="Labelled images that any model must get right.")]
KeepMb = Annotated[
    float, Option(min=0, help="Room for rejected parts' images; the oldest go first.")
]
Share = Annotated[float, Option(min=0, max=1, help="The share of passed parts queued for review.")]


def _show_events() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger("dht").addHandler(handler)
    logging.getLogger("dht").setLevel(logging.INFO)


def serve(
    model: options.ModelPath,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    token: Annotated[str | None, Option(envvar="DHT_TOKEN", help="Callers must send it.")] = None,
    log: Annotated[Path, Option(help="The inspection log.")] = LOG,
    golden: Golden = None,
    queue: Annotated[
        int, Option(min=1, help="Requests under way, past which the answer is 503.")
    ] = 64,
    max_mb: Annotated[float, Option(min=0, help="Body size, past which the answer is 413.")] = 100,
    keep_mb: KeepMb = 1000,
    sample: Share = 0.01,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Serve predictions and the review page over HTTP."""
    from dht.line import service
    from dht.line.slot import Slot
    from dht.store.log import Log

    dht.load(model)  # before a log is made for it
    listener = service.listen(host, port, token)
    _show_events()
    with closing(Log(log, keep_mb * 1e6, sample)) as inspections:
        slot = Slot(model, inspections, golden, engine, device)
        app = service.create_app(slot, inspections, token, queue, int(max_mb * 1e6))
        address = f"[{host}]" if ":" in host else host
        progress.note(
            f"Serving {model} at http://{address}:{listener.getsockname()[1]}/, logging to {log}."
        )
        service.server(app).run([listener])


def watch(
    model: options.ModelPath,
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the camera puts its images.")],
    out: Annotated[Path, Option(help="One JSON line is added here for each file.")] = Path(
        "results.jsonl"
    ),
    log: Annotated[
        Path | None, Option(help=f"The inspection log; {LOG} beside --out by default.")
    ] = None,
    wait: Annotated[float, Option(min=0, help="Seconds until a stalled file is an error.")] = 10,
    sort: Annotated[
        Path | None, Option(help="Move files to pass, reject and review in here.")
    ] = None,
    webhook: Annotated[str | None, Option(help="POST each result to this URL.")] = None,
    lot: Annotated[str | None, Option(help="Recorded with each result.")] = None,
    station: Annotated[str | None, Option(help="Recorded with each result.")] = None,
    golden: Golden = None,
    keep_mb: KeepMb = 1000,
    sample: Share = 0.01,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Give each image that arrives in a folder exactly one result."""
    from filelock import FileLock, Timeout

    from dht.line.hot_folder import HotFolder
    from dht.line.ledger import Ledger
    from dht.line.slot import Slot
    from dht.line.webhook import deliver
    from dht.store.log import Log, Tags

    if not folder.is_dir():
        raise DHTError(f"{folder} is not a folder. Make it, or mount the share.")
    if sort and folder.resolve().is_relative_to(sort.resolve()):
        raise DHTError("--sort cannot be the watched folder, or one above it. Name another.")
    if webhook and not webhook.startswith(("http://", "https://")):
        raise DHTError("--webhook must start with http:// or https://.")
    log = log or out.with_name(LOG.name)
    options.check_output(out, model, log)
    dht.load(model)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    _show_events()
    try:
        with (
            FileLock(f"{out}.lock", timeout=1),
            closing(Log(log, keep_mb * 1e6, sample)) as inspections,
        ):
            slot, ledger = (
                Slot(model, inspections, golden, engine, device),
                Ledger(inspections, out, bool(webhook)),
            )
            threading.Thread(target=slot.follow, args=[stop], daemon=True).start()
            if webhook:
                threading.Thread(target=deliver, args=[ledger, webhook, stop], daemon=True).start()
            progress.note(f"Watching {folder}; results go to {out}.")
            HotFolder(slot, folder, ledger, wait, Tags(None, lot, station), sort).run(stop)
    except Timeout as error:
        raise DHTError(
            f"another `dht watch` is writing to {out}. Stop it, or name another file."
        ) from error
    finally:
        stop.set()
