"""A whole station on loopback, and a PLC that plays parts to it."""

import asyncio
import shutil
import threading
from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient
from helpers import save, until
from station import MODEL, pixels

import dht
from dht.app.service import create_app
from dht.app.station import StationMetrics, station_routes
from dht.line.plc.player import Player, connected
from dht.line.station import station as module
from dht.line.station.file import read_station

PLATE = "[products.plate]\nnumber = 1\nmodel = 'plate.dht'\nclasses = {stain = 7}\n"
MODBUS = "[plc]\nprotocol = 'modbus'\nport = 0\ndeadline_ms = 5000\n"
OPCUA = MODBUS.replace("modbus", "opcua")
LOGIN = "username = 'plc'\ncertificate = 'keys/own.der'\nprivate_key = 'keys/own.pem'\n"


@pytest.fixture(scope="module")
def _compiled():
    """Stations share its engines, so they are compiled once."""
    model = dht.load(MODEL, "onnxruntime")
    model.prepare("latency")
    model.prepare("throughput")
    return model


@pytest.fixture
def write(tmp_path, _compiled):
    """A station file, with a camera for each keyword that replays those pictures."""
    shutil.copy(MODEL, tmp_path / "plate.dht")

    def write(text, **cameras):
        for camera, names in cameras.items():
            text += f"[cameras.{camera}]\ndriver = 'folder'\ndevice = '{camera}'\n"
            for at, name in enumerate(names.split()):
                save(tmp_path / camera / f"{at}.png", pixels(name))
        (path := tmp_path / "station.toml").write_text(f"engine = 'onnxruntime'\n{text}")
        return path

    return write


@pytest.fixture
def run(write, monkeypatch):
    monkeypatch.setattr(module, "UPKEEP", 0.02)
    with ExitStack() as stack:

        def run(text, **cameras):
            path, stop = write(text + "[log]\nsample = 0\n", **cameras), threading.Event()
            station = stack.enter_context(module.opened(path, read_station(path)))
            stack.enter_context(station.inspector.running())
            (thread := threading.Thread(target=station.run, args=[stop])).start()
            stack.callback(thread.join)
            stack.callback(stop.set)
            if station.cycles:
                until(lambda: not station.cycles.fault_for(1))
                station.port = station.cycles.link.server.port
            station.log = station.inspector.log
            return station

        yield run


def play(station, *parts):
    """The decision and fault for each (part, product)."""

    async def all_parts():
        async with connected(station.file.plc, station.port) as wire:
            player = Player(wire, station.file.plc)
            await player.rest(1)
            return [await player.inspect(*part) for part in parts]

    return [(answer.decision, answer.fault) for answer in asyncio.run(all_parts())]


def decisions(answers):
    return [decision for decision, _ in answers]


def web(station):
    app = create_app(station.inspector, routers=[station_routes(station)])
    app.state.metrics.registry.register(StationMetrics(station))
    return TestClient(app, "http://localhost")
