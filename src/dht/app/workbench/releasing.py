"""Puts one of the folder's models on the line. The inspection log keeps the record."""

import threading
from dataclasses import dataclass
from pathlib import Path

from dht.app.workbench.errors import ConflictError
from dht.app.workbench.versions import Version, Versions
from dht.core.errors import DHTError
from dht.line.golden import check_golden
from dht.line.inspector import Inspector
from dht.line.product import Product
from dht.runtime import engines

RECORDS = 200  # that are shown


@dataclass
class Record:
    time: str
    hash: str
    number: int | None  # None for a model that this folder does not hold
    by: str | None
    note: str | None


class Line:
    """`path` is the file that the line runs. Another program may follow it too."""

    def __init__(
        self,
        inspector: Inspector,
        versions: Versions,
        path: Path,
        golden: Path | None = None,
        engine: engines.Name = "auto",
        device: engines.Device = "auto",
    ) -> None:
        self.inspector, self.versions, self.path, self.golden = inspector, versions, path, golden
        self._choice, self._lock = (engine, device), threading.RLock()
        self.product: Product | None = None
        if path.exists():
            self._start(None, None)

    def _start(self, by: str | None, note: str | None) -> None:
        product = Product(
            *(self.path.stem, self.path, self.inspector.log, self.golden, *self._choice),
            operator=by,
            note=note,
        )
        self.inspector.add(product)
        self.product = product

    def live(self) -> Version | None:
        """A model that another program put there joins the folder's, so it can be returned to."""
        with self._lock:
            if self.product is None and self.path.exists():
                self._start(None, None)
            return self.versions.adopt(self.product.live.model) if self.product else None

    def release(self, number: int, replaces: int | None, by: str, note: str, force: bool) -> None:
        """`replaces` is the model that the person saw in service."""
        version, source = self.versions.get(number), self.versions.file(number)
        with self._lock:
            live = self.live()
            if (live and live.number) != replaces:
                raise ConflictError("another model has gone into service meanwhile. Look again.")
            was_live = any(record.hash == version.hash for record in self.records())
            if version.verdict["status"] == "not fit" and not (was_live or (force and note)):
                raise ConflictError(
                    f"model {number} is not fit. {version.verdict['causes'][0]} "
                    "To release it all the same, confirm that and say why."
                )
            try:
                if self.product:
                    self.product.release(source, by, note or None)
                else:
                    self._release_first(number, by, note or None)
            except DHTError as error:
                raise ConflictError(f"nothing was released: {error}") from error

    def _release_first(self, number: int, by: str, note: str | None) -> None:
        model = self.versions.model(number)
        if self.golden:  # before the file appears, since a line may be waiting for it
            check_golden(model, self.versions.file(number), self.golden)
        model.save(self.path)
        try:
            self._start(by, note)
        except DHTError:
            self.path.unlink()
            raise

    def records(self) -> list[Record]:
        """The newest first. The log also notes each start, which is no release."""
        numbers = {version.hash: version.number for version in self.versions.all()}
        records: list[Record] = []
        for each in self.inspector.log.releases.of(self.path.stem):
            record = Record(
                each.time, each.model, numbers.get(each.model), each.operator, each.note
            )
            if not records or records[-1].hash != record.hash:
                records.append(record)
            elif record.by and not records[-1].by:
                records[-1] = record
        return records[: -RECORDS - 1 : -1]
