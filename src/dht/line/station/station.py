"""Builds what a station file describes, and runs it."""

import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from dht.core.errors import DHTError
from dht.data.names import match
from dht.line.cameras.camera import Camera, Picture
from dht.line.cameras.drivers import driver_for
from dht.line.cameras.replay import images_in
from dht.line.golden import check_golden
from dht.line.inspector import Inspector
from dht.line.plc.link import Server, kind_of_server, server_for
from dht.line.product import BOTH, Modes, Product
from dht.line.sinks import Sink
from dht.line.sinks.courier import Courier
from dht.line.sinks.results import ResultsFile
from dht.line.sinks.sort import Sorter
from dht.line.sinks.webhook import Webhook
from dht.line.sources import Source, run_together
from dht.line.sources.folder import HotFolder
from dht.line.station.cycles import Cycles, capture_of
from dht.line.station.file import StationFile, refuse
from dht.runtime.engines import return_free_memory
from dht.runtime.model import Model, load
from dht.store.database import LogError
from dht.store.deliveries import STATION
from dht.store.files import FileAccount
from dht.store.locks import held
from dht.store.log import Log
from dht.store.records import Tags

UPKEEP = 0.25  # seconds
SWITCH = 0.0005  # seconds for which a thread may keep Python from a part's thread, each time


@contextmanager
def _noting(mistakes: list[str], key: str) -> Iterator[None]:
    try:
        yield
    except (DHTError, OSError) as error:
        mistakes.append(f"{key}: {error}")


def checked(path: Path, file: StationFile) -> list[Model]:
    """Raises with every mistake that can be found without a camera. Returns the models."""
    refuse(path, list(file.mistakes()))
    mistakes: list[str] = []
    models = {}
    for name, key, settings in file.models():
        assert settings.model
        with _noting(mistakes, f"{key}.model"):
            models[name] = load(settings.model, file.engine, file.device)
        with _noting(mistakes, f"{key}.golden"):
            if settings.golden and name in models:
                check_golden(models[name], settings.model, settings.golden)
        with _noting(mistakes, f"{key}.shadow"):
            if settings.shadow:
                load(settings.shadow)
    for name, product in file.products.items():
        own = (model for each, model in models.items() if each.partition("/")[0] == name)
        labels = list(dict.fromkeys(label for model in own for label in model.manifest.labels))
        mistakes += [
            f"products.{name}.classes.{each} is not one of: {', '.join(labels)}."
            for each in product.classes
            if labels and not match(each, labels)
        ]
    for name, camera in file.cameras.items():
        with _noting(mistakes, f"cameras.{name}.device"):
            if camera.driver == "folder":
                images_in(Path(str(camera.device)))
        driver_for(name, camera)
    if file.plc:
        kind_of_server(file.plc)
    refuse(path, mistakes)
    return list(models.values())


class Station:
    """A source of everything but the web's images. Make one with `opened`."""

    def __init__(
        self,
        file: StationFile,
        inspector: Inspector,
        cameras: dict[str, Camera],
        folders: list[HotFolder],
        server: Server | None,
    ) -> None:
        self.file, self.inspector, self.cameras, self.folders = file, inspector, cameras, folders
        self.cycles = Cycles(file, inspector, cameras, server) if server else None
        inspector.checks.append(self.troubles)
        for name, views in inspector.views.items():
            if not server and views[0] in cameras:
                cameras[views[0]].on_picture = partial(self._inspect_frame, name, views[0])

    def troubles(self) -> Iterator[str]:
        yield from (camera.trouble for camera in self.cameras.values() if camera.trouble)
        yield from self.cycles.troubles() if self.cycles else ()

    def run(self, stop: threading.Event) -> None:
        with ExitStack() as stack:
            if self.cycles:
                stack.callback(sys.setswitchinterval, sys.getswitchinterval())
                sys.setswitchinterval(SWITCH)
            stack.callback(self._keep_up)
            for camera in self.cameras.values():
                stack.enter_context(camera.running())
            sources: list[Source] = [*self.folders, *([self.cycles.link] if self.cycles else [])]
            run_together([self._look_after, *(source.run for source in sources)], stop)

    def _look_after(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.inspector.check_workers()
            self._keep_up()
            stop.wait(UPKEEP)

    def _keep_up(self) -> None:
        if self.cycles:
            self.cycles.keep_up()
        for camera in self.cameras.values():
            try:
                while camera.events:
                    self.inspector.log.events.add(self.file.name, "camera", camera.events[0])
                    camera.events.popleft()
            except LogError:  # which the log itself reports; the event waits
                return

    def _inspect_frame(self, product: str, view: str, picture: Picture) -> None:
        capture = capture_of(picture, Tags(lot=self.file.lot, station=self.file.name, view=view))
        try:
            self.inspector.inspect(capture, self.inspector.model(product, view=view))
        except LogError:
            self.cameras[view].lose(1, "the log could not be written")


@contextmanager
def opened(path: Path, file: StationFile) -> Iterator[Station]:
    """Everything that can be refused is tried before a log is made, or a camera touched."""
    models = checked(path, file)
    cameras = {name: Camera(name, settings) for name, settings in file.cameras.items()}
    with ExitStack() as stack:
        server = stack.enter_context(closing(server_for(file.plc))) if file.plc else None
        sinks: list[Sink] = []
        if file.outputs.results:
            file.outputs.results.parent.mkdir(parents=True, exist_ok=True)
            sinks.append(results := ResultsFile(file.outputs.results, is_whole=True))
            stack.enter_context(results.claimed())
        if file.outputs.webhook:
            sinks.append(Webhook(file.outputs.webhook))
        log = stack.enter_context(closing(Log(file.log.path, file.log.keep_mb * 1e6)))
        stack.enter_context(_claimed(file))
        couriers = [Courier(log, STATION + file.name, sink, file.views()) for sink in sinks]
        accounts = [FileAccount(log.db, folder.path) for folder in file.folders]
        for folder, account in zip(file.folders, accounts, strict=True):
            stack.enter_context(account.claimed())
            for sink in sinks:  # what `dht watch` left there
                log.deliveries.hand_over(account.source, sink.name, STATION + file.name)
            if folder.sort:
                couriers.append(Courier(log, account.source, Sorter(log, account, folder.sort)))
        modes: Modes = ("latency",) if cameras and not file.folders else BOTH
        choice = file.engine, file.device
        products = [
            Product(name, each.model, log, each.golden, *choice, shadow=each.shadow, modes=modes)
            for name, _, each in file.models()
            if each.model
        ]
        del models  # until here, they kept what the golden samples had compiled
        return_free_memory()
        inspector = Inspector(log, products, couriers, file.log.sample, file.views())
        tags = Tags(lot=file.lot, station=file.name)
        folders = [
            HotFolder(inspector, account, each.wait, replace(tags, view=each.view), each.product)
            for each, account in zip(file.folders, accounts, strict=True)
        ]
        yield Station(file, inspector, cameras, folders, server)


def _claimed(file: StationFile) -> AbstractContextManager[None]:
    return held(
        f"{file.log.path.resolve()}.{file.name}.lock",
        f"a station called '{file.name}' is running on the log {file.log.path}. "
        "Stop it, or give this one another name.",
    )
