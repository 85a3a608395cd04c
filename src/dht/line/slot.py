"""The model in service, and how a new one takes its place."""

import logging
import threading
from pathlib import Path

from dht.core.errors import DHTError
from dht.data.layouts import find_samples
from dht.data.names import key
from dht.runtime import engines
from dht.runtime.model import Model, load
from dht.store.log import Log

logger = logging.getLogger("dht")


class Slot:
    """Readers take `model` once for each request, so a swap never disturbs one."""

    def __init__(
        self,
        path: Path,
        log: Log,
        golden: Path | None = None,
        engine: engines.Name = "auto",
        device: engines.Device = "auto",
    ) -> None:
        self.path, self.log, self.golden, self.choice = path, log, golden, (engine, device)
        self.loading = threading.Lock()
        self.refusal: str | None = None  # why the file now at `path` is not in service
        self.stamp = self._stamp()
        self.model = self._prepared()

    def _stamp(self) -> tuple[int, ...]:
        try:
            stat = self.path.stat()
        except OSError:
            return ()
        return stat.st_mtime_ns, stat.st_size, stat.st_ino

    def _prepared(self) -> Model:
        model = load(self.path, *self.choice)
        model.prepare("latency")
        model.prepare("throughput")
        samples = find_samples(self.golden).samples if self.golden else []
        for sample, result in zip(samples, model.stream(s.path for s in samples), strict=True):
            if key(result.label or "") != key(sample.label):
                answer = result.error or f"it was called '{result.label}'."
                raise DHTError(f"{self.path} fails the golden sample {sample.path}: {answer}")
        self.log.put_in_service(model, self.path)
        return model

    def reload(self, *, only_if_changed: bool = False) -> None:
        with self.loading:
            if only_if_changed and self._stamp() == self.stamp:
                return
            self.stamp = self._stamp()
            try:
                self.model, self.refusal = self._prepared(), None
                logger.info("Model %s is in service.", self.model.hash)
            except (DHTError, OSError) as error:
                self.refusal = str(error)
                logger.warning("Model %s stays in service: %s", self.model.hash, error)

    def follow(self, stop: threading.Event) -> None:
        while not stop.wait(1):
            self.reload(only_if_changed=True)
