import json
from pathlib import Path

import pytest
from running_station import _compiled, run, write  # noqa: F401
from station import inspector, log, product  # noqa: F401

from dht.line.inspector import Inspector
from dht.line.sinks.courier import Courier
from dht.line.sinks.results import ResultsFile
from dht.line.sinks.sort import Sorter
from dht.line.sinks.webhook import Webhook
from dht.line.sources import folder as source
from dht.store.files import FileAccount
from dht.store.records import Tags


class Watcher:
    """`dht watch`, a step at a time."""

    def __init__(self, product, folder, out, wait=60, sort=None, webhook=None):  # noqa: F811
        self.log, self.out, account = product.log, out, FileAccount(product.log.db, folder)
        sinks = [ResultsFile(out), webhook and Webhook(webhook)]
        sinks.append(sort and Sorter(self.log, account, sort))
        couriers = [Courier(self.log, account.source, sink) for sink in sinks if sink]
        self.inspector = Inspector(self.log, [product], couriers, sample=0)
        with sinks[0].claimed(), account.claimed(out):
            self.folder = source.HotFolder(
                self.inspector, account, wait, Tags(lot="L7"), product.name
            )

    def deliver(self):
        for courier in self.inspector.couriers:
            courier.deliver()

    def step(self):
        """Returns each line's file name and decision."""
        self.folder.step()
        self.deliver()
        lines = map(json.loads, self.out.read_text().splitlines())
        return [(Path(line["image"]).name, line["decision"]) for line in lines]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def start(product, folder, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setattr(source, "SETTLE", 0)
    monkeypatch.setattr("dht.line.sinks.courier.FIRST_PAUSE", 0)

    def start(out="results.jsonl", folder=folder, product=product, **options):
        return Watcher(product, folder, tmp_path / out, **options)

    return start
