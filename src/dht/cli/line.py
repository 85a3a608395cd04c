"""Commands that put a model on the line."""

import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import dht
from dht.cli import options
from dht.core import progress
from dht.core.errors import DHTError

if TYPE_CHECKING:
    from dht.line.inspector import Inspector
    from dht.line.sources import Source

STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")  # each system has some of them
LOG = Path("inspections.sqlite")
Host = Annotated[str, Option(description="Any address but loopback needs a token.")]
Port = Annotated[int, Option(ge=0, le=65535)]
Token = Annotated[str | None, Option(envvar="DHT_TOKEN", description="Callers must send it.")]
Golden = Annotated[
    Path | None, Option(description="Labelled images that any model must get right.")
]
Shadow = Annotated[
    Path | None,
    Option(description="A candidate model. It decides nothing; where it differs, review."),
]
KeepMb = Annotated[
    float, Option(ge=0, description="Room for rejected parts' images; the oldest go first.")
]
Share = Annotated[
    float, Option(ge=0, le=1, description="The share of passed parts queued for review.")
]


@contextmanager
def showing_events() -> Iterator[None]:
    logger, handler = logging.getLogger("dht"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def run_until_stopped(
    sources: Sequence[Source], inspector: Inspector | None, announcement: str
) -> None:
    """Until the program is asked to stop, which then leaves the log whole in its one file."""
    from dht.line.sources import run_together

    stop = threading.Event()

    def on_signal(*_: object) -> None:
        threading.Thread(target=stop.set).start()  # this thread may be holding the event's lock

    with ExitStack() as stack:
        for number in (getattr(signal, name) for name in STOP_SIGNALS if hasattr(signal, name)):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, on_signal))
        if inspector:
            stack.enter_context(inspector.running())
        progress.note(announcement)
        products = inspector.products if inspector else []
        for product in products:
            if notice := product.live.provisional:
                progress.note(f"{product.name}: {notice}" if products[1:] else notice)
        run_together([source.run for source in sources], stop)


def serve(
    model: options.ModelPath,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    token: Token = None,
    log: Annotated[Path, Option(description="The inspection log.")] = LOG,
    golden: Golden = None,
    shadow: Shadow = None,
    queue: Annotated[
        int, Option(ge=1, description="Requests under way, past which the answer is 503.")
    ] = 64,
    max_mb: Annotated[
        float, Option(ge=0, description="Body size, past which the answer is 413.")
    ] = 100,
    keep_mb: KeepMb = 1000,
    sample: Share = 0.01,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Serve predictions and the review page over HTTP."""
    from dht.app.server import Server, listen, url_of
    from dht.app.service import create_app
    from dht.line.inspector import Inspector
    from dht.line.product import Product
    from dht.store.log import Log

    for each in filter(None, (model, shadow)):
        dht.load(each)  # before a log is made for it
    with (
        listen(host, port, token) as listener,
        showing_events(),
        closing(Log(log, keep_mb * 1e6)) as store,
    ):
        product = Product(model.stem, model, store, golden, engine, device, shadow=shadow)
        inspector = Inspector(store, [product], sample=sample)
        server = Server(create_app(inspector, token, queue, int(max_mb * 1e6)), listener)
        url = url_of(host, listener)
        run_until_stopped([server], inspector, f"Serving {model} at {url}, logging to {log}.")


def watch(
    model: options.ModelPath,
    folder: Annotated[
        Path, Argument(metavar="DIR", description="Where the camera puts its images.")
    ],
    out: Annotated[Path, Option(description="One JSON line is added here for each file.")] = Path(
        "results.jsonl"
    ),
    log: Annotated[
        Path | None, Option(description=f"The inspection log; {LOG} beside --out by default.")
    ] = None,
    wait: Annotated[
        float, Option(ge=0, description="Seconds until a stalled file is an error.")
    ] = 10,
    sort: Annotated[
        Path | None, Option(description="Move files to pass, reject and review in here.")
    ] = None,
    webhook: Annotated[str | None, Option(description="POST each result to this URL.")] = None,
    lot: Annotated[str | None, Option(description="Recorded with each result.")] = None,
    station: Annotated[str | None, Option(description="Recorded with each result.")] = None,
    golden: Golden = None,
    shadow: Shadow = None,
    keep_mb: KeepMb = 1000,
    sample: Share = 0.01,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Give each image that arrives in a folder exactly one result."""
    from dht.line.inspector import Inspector
    from dht.line.product import Product
    from dht.line.sinks import Sink
    from dht.line.sinks.courier import Courier
    from dht.line.sinks.results import ResultsFile
    from dht.line.sinks.sort import Sorter
    from dht.line.sinks.webhook import Webhook
    from dht.line.sources.folder import HotFolder
    from dht.store.files import FileAccount
    from dht.store.log import Log
    from dht.store.records import Tags

    if not folder.is_dir():
        raise DHTError(f"{folder} is not a folder. Make it, or mount the share.")
    if sort and folder.resolve().is_relative_to(sort.resolve()):
        raise DHTError("--sort cannot be the watched folder, or one above it. Name another.")
    results = ResultsFile(out)
    sinks: list[Sink] = [results, Webhook(webhook)] if webhook else [results]
    log = log or out.with_name(LOG.name)
    options.check_output(out, model, log)
    for each in filter(None, (model, shadow)):
        dht.load(each)  # before a log is made for it
    with results.claimed(), showing_events(), closing(Log(log, keep_mb * 1e6)) as store:
        account = FileAccount(store.db, folder)
        if sort:
            sinks.append(Sorter(store, account, sort))
        with account.claimed(out):
            product = Product(model.stem, model, store, golden, engine, device, shadow=shadow)
            couriers = [Courier(store, account.source, sink) for sink in sinks]
            inspector = Inspector(store, [product], couriers, sample)
            source = HotFolder(
                inspector, account, wait, Tags(lot=lot, station=station), product.name
            )
            run_until_stopped([source], inspector, f"Watching {folder}; results go to {out}.")
