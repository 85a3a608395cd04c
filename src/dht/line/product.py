"""A product's model in service, and how a new one takes its place."""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dht.core.errors import DHTError
from dht.core.result import Prediction
from dht.evaluation import wording
from dht.line.golden import check_golden
from dht.line.worker import cause_of, report
from dht.runtime import engines
from dht.runtime.model import Model, load
from dht.runtime.outlook import Outlook, outlook
from dht.store.database import LogError
from dht.store.files import Stamp
from dht.store.log import Log

logger = logging.getLogger("dht")


@dataclass(frozen=True)
class LiveModel:
    """A model in service, with what is worked out once for it."""

    product: str
    model: Model
    outlook: Outlook | None
    provisional: str | None  # why it is, in a sentence
    camera_reasons: tuple[str, ...]  # the ends of the reasons that blame the image, not the part

    @classmethod
    def of(cls, product: str, model: Model) -> "LiveModel":
        manifest = model.manifest
        measures = {*manifest.camera, *manifest.sizes.limits(), "colour"}
        reasons = tuple(
            clause.reason.rpartition("}")[2]
            for clause in model.rule.clauses
            if any(condition.signal in measures for condition in clause.when)
        )
        return cls(product, model, outlook(manifest), wording.provisional(manifest), reasons)

    def is_unfamiliar(self, result: Prediction) -> bool:
        is_novel = (result.novelty or 0) > self.model.manifest.thresholds[-1].limits.max_novelty
        return is_novel or (
            result.decision == "review" and result.reason.endswith(self.camera_reasons)
        )


class Product:
    """Take `live` once for each image, so that a new model never disturbs one."""

    def __init__(
        self,
        name: str,
        path: Path,
        log: Log,
        golden: Path | None = None,
        engine: engines.Name = "auto",
        device: engines.Device = "auto",
    ) -> None:
        self.name, self.path, self.log, self.golden = name, path, log, golden
        self.refusal: str | None = None  # why the file now at `path` is not in service
        self._choice, self._loading = (engine, device), threading.Lock()
        self._stamp = Stamp.of(path)
        self.live = self._release(None)

    def _release(self, old: LiveModel | None) -> LiveModel:
        model = load(self.path, *self._choice)
        model.prepare("latency")
        model.prepare("throughput")
        if self.golden:
            check_golden(model, self.path, self.golden)
        live = LiveModel.of(self.name, model)
        if old is None or old.model.hash != model.hash:
            self.log.releases.add(self.name, model.hash, self.path)
        return live

    def reload(self) -> None:
        """Raises DHTError if the file is refused. The old model then stays."""
        with self._loading:
            stamp = Stamp.of(self.path)
            try:
                self.live = self._release(self.live)
            except Exception as error:
                refusal = cause_of(error)
                if refusal != self.refusal:
                    report(f"Model {self.live.model.hash} stays in service: {refusal}", error)
                self.refusal = refusal
                if not isinstance(error, LogError):  # which is no fault of the file's
                    self._stamp = stamp
                raise DHTError(refusal) from error
            self._stamp, self.refusal = stamp, None
            logger.info("Model %s is in service.", self.live.model.hash)
            if self.live.provisional:
                logger.warning("%s", self.live.provisional)

    def follow_file(self) -> None:
        if Stamp.of(self.path) != self._stamp and not self._loading.locked():
            with suppress(DHTError):  # `refusal` tells of it
                self.reload()
