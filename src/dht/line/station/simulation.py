"""Tries a station at a desk: a folder stands in for each camera, and this program for the PLC."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dht.core.errors import DHTError
from dht.core.result import DECISIONS, Decision
from dht.line.cameras.replay import images_in
from dht.line.cameras.settings import CameraSettings
from dht.line.plc.handshake import CAUSES, Fault
from dht.line.plc.player import Answer, Player, connected
from dht.line.plc.settings import PlcSettings
from dht.line.station.file import OutputSettings, StationFile
from dht.line.station.station import Station

STARTING = 30.0  # seconds for the station to become ready


@dataclass(frozen=True)
class Outcome:
    parts: int
    decisions: dict[Decision, int]
    errors: dict[str, int]  # by cause
    cycle_ms: float
    deadline_ms: float
    median_ms: float
    p99_ms: float
    longest_ms: float
    late: int  # parts that missed the deadline, or ran into the next one's time
    keeps_up: bool


def on_a_desk(
    file: StationFile, images: Path | None, scratch: Path, log: Path | None, cycle_ms: float | None
) -> StationFile:
    """The same products and protocol, with nothing that reaches the line's log or other systems."""
    names = list(file.cameras or dict.fromkeys(v for each in file.views().values() for v in each))
    cameras = {}
    for name in names or ["camera"]:
        own = file.cameras.get(name)
        if not (folder := images or (own and own.driver == "folder" and Path(str(own.device)))):
            raise DHTError(f"camera '{name}' needs images in its place. Name a folder of them.")
        if not folder.is_dir():
            raise DHTError(f"{folder} is not a folder. Name one with images.")
        folder = folder / name if (folder / name).is_dir() else folder
        cameras[name] = CameraSettings(driver="folder", device=str(folder))
    if not (file.plc or cycle_ms):
        raise DHTError("the station has no plc.deadline_ms to keep. Give --cycle-ms.")
    plc = file.plc or PlcSettings(protocol="modbus", deadline_ms=cycle_ms or 0)
    local: dict[str, object] = {"host": "127.0.0.1", "port": 0, "allow": []}
    if plc.username:  # a certificate made here must not be taken for the line's
        local |= {"certificate": scratch / "desk.der", "private_key": scratch / "desk.pem"}
    numbered = {
        name: product if file.plc else product.model_copy(update={"number": at})
        for at, (name, product) in enumerate(file.products.items(), 1)
    }
    changes = {
        "cameras": cameras,
        "products": numbered,
        "plc": plc.model_copy(update=local),
        "log": file.log.model_copy(update={"path": log or scratch / "desk.sqlite"}),
        "outputs": OutputSettings(),
        "folders": [],
        "web": None,
    }
    return file.model_copy(update=changes)


class Simulation:
    """Sends `parts` parts, one every `cycle_ms`, through `products` in turn."""

    def __init__(
        self, station: Station, products: Sequence[str], parts: int | None, cycle_ms: float | None
    ) -> None:
        file = station.file
        assert file.plc and station.cycles
        self.plc, self.server = file.plc, station.cycles.link.server
        known = ", ".join(file.products)
        if not products and len(file.products) > 1:
            raise DHTError(f"name the --product that the images show: one of {known}.")
        if unknown := [name for name in products if name not in file.products]:
            raise DHTError(f"there is no product '{unknown[0]}'. Name one of: {known}.")
        self.numbers = [file.products[name].number or 0 for name in products or file.products]
        folders = (Path(str(camera.device)) for camera in file.cameras.values())
        self.parts = parts or max(100, *(len(images_in(folder)) for folder in folders))
        self.cycle_ms = cycle_ms or file.plc.deadline_ms
        self.answers: list[Answer] = []

    def run(self, stop: threading.Event) -> None:
        asyncio.run(self._play(stop))

    async def _play(self, stop: threading.Event) -> None:
        while not self.server.is_listening:
            if stop.wait(0.01):
                return
        async with connected(self.plc, self.server.port) as wire:
            player, due = Player(wire, self.plc), 0.0
            for part in range(1, self.parts + 1):
                product, end = self.numbers[part % len(self.numbers)], time.monotonic() + STARTING
                await asyncio.sleep(due - time.perf_counter())
                while not (stop.is_set() or (reading := await player.rest(product)).ready):
                    if time.monotonic() > end:
                        raise DHTError(f"the station is not ready: {CAUSES[Fault(reading.fault)]}")
                    await asyncio.sleep(0.005)
                if stop.is_set():
                    return
                due = time.perf_counter() + self.cycle_ms / 1000
                self.answers.append(await player.inspect(part, product))

    def outcome(self) -> Outcome:
        if not self.answers:
            raise DHTError("it was stopped before the first part.")
        ms = np.array([1000 * answer.seconds for answer in self.answers])
        decisions = Counter(answer.decision for answer in self.answers)
        errors = Counter(CAUSES[answer.fault] for answer in self.answers if answer.fault)
        late = int((ms > min(self.cycle_ms, self.plc.deadline_ms)).sum())
        median, p99, longest = np.percentile(ms, [50, 99, 100]).round(1).tolist()
        return Outcome(
            parts=len(ms),
            decisions={name: decisions[name] for name in DECISIONS},
            errors=dict(errors),
            cycle_ms=self.cycle_ms,
            deadline_ms=self.plc.deadline_ms,
            median_ms=median,
            p99_ms=p99,
            longest_ms=longest,
            late=late,
            keeps_up=not (late or errors),
        )
