"""A product's model in service, and how a new one takes its place."""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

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
type Modes = tuple[engines.Mode, ...]
BOTH: Modes = ("latency", "throughput")


@dataclass(frozen=True)
class LiveModel:
    """A model in service, with what is worked out once for it."""

    product: str
    model: Model
    outlook: Outlook | None
    provisional: str | None  # why it is, in a sentence
    camera_reasons: tuple[str, ...]  # the ends of the reasons that blame the image, not the part
    modes: Modes  # that it is compiled for

    @classmethod
    def of(cls, product: str, model: Model, modes: Modes = BOTH) -> LiveModel:
        manifest = model.manifest
        measures = {*manifest.camera, *manifest.sizes.limits(), "colour"}
        reasons = tuple(
            clause.reason.rpartition("}")[2]
            for clause in model.rule.clauses
            if any(condition.signal in measures for condition in clause.when)
        )
        return cls(product, model, outlook(manifest), wording.provisional(manifest), reasons, modes)

    def is_unfamiliar(self, result: Prediction) -> bool:
        is_novel = (result.novelty or 0) > self.model.manifest.thresholds[-1].limits.max_novelty
        return is_novel or (
            result.decision == "review" and result.reason.endswith(self.camera_reasons)
        )


class Product:
    """Take `live` once for each image, so that a new model never disturbs one.

    `shadow` is the file of a candidate, which may come and go. No golden sample binds it.
    """

    def __init__(
        self,
        name: str,
        path: Path,
        log: Log,
        golden: Path | None = None,
        engine: engines.Name = "auto",
        device: engines.Device = "auto",
        *,
        operator: str | None = None,
        note: str | None = None,
        shadow: Path | None = None,
        modes: Modes = BOTH,
        role: Literal["live", "shadow"] = "live",
    ) -> None:
        self.name, self.path, self.log, self.golden = name, path, log, golden
        self.refusal: str | None = None  # why the file now at `path` is not in service
        self._choice, self._loading = (engine, device), threading.Lock()
        self._modes, self._role = modes, role
        self._stamp = Stamp.of(path)
        self.live = self._checked(path)
        log.releases.add(name, self.live.model.hash, path, role, operator, note)
        self._shadow_path = shadow
        self._candidate: Product | None = None
        self.follow_shadow()

    @property
    def shadow(self) -> LiveModel | None:
        candidate = self._candidate
        is_other = candidate and candidate.live.model.hash != self.live.model.hash
        return candidate.live if candidate and is_other else None

    def _checked(self, path: Path) -> LiveModel:
        model = load(path, *self._choice)
        for mode in self._modes:
            model.prepare(mode)
        if self.golden:
            check_golden(model, path, self.golden, self._modes[0])
        return LiveModel.of(self.name, model, self._modes)

    def _serve(self, live: LiveModel, stamp: Stamp | None) -> None:
        self.live, self._stamp, self.refusal = live, stamp, None
        where = "in service" if self._role == "live" else "in the shadow"
        logger.info("Model %s is %s for '%s'.", live.model.hash, where, self.name)
        if live.provisional and self._role == "live":
            logger.warning("%s", live.provisional)

    def release(
        self, source: Path, operator: str | None = None, note: str | None = None
    ) -> LiveModel:
        """Puts a copy of `source` in service. After a DHTError, the old model still is."""
        with self._loading:
            live = self._checked(source)
            self.log.db.check()
            old = self.live.model
            live.model.save(self.path)  # outside the transaction, which would hold up results
            try:
                self.log.releases.add(self.name, live.model.hash, source, "live", operator, note)
            except LogError:
                old.save(self.path)
                raise
            self._serve(live, Stamp.of(self.path))
            return live

    def reload(self) -> None:
        """Raises DHTError if the file is refused. The old model then stays."""
        with self._loading:
            stamp = Stamp.of(self.path)
            try:
                live = self._checked(self.path)
                if live.model.hash != self.live.model.hash:
                    self.log.releases.add(self.name, live.model.hash, self.path, self._role)
            except Exception as error:
                refusal = cause_of(error)
                if refusal != self.refusal:
                    report(f"Model {self.live.model.hash} stays in service: {refusal}", error)
                self.refusal = refusal
                if not isinstance(error, LogError):  # which is no fault of the file's
                    self._stamp = stamp
                raise DHTError(refusal) from error
            self._serve(live, stamp)

    def follow_file(self) -> None:
        if Stamp.of(self.path) != self._stamp and not self._loading.locked():
            with suppress(DHTError):  # `refusal` tells of it
                self.reload()
        self.follow_shadow()

    def follow_shadow(self) -> None:
        """Raises DHTError while the file is there and cannot be used."""
        if not (self._shadow_path and self._shadow_path.exists()):
            self._candidate = None
        elif self._candidate:
            self._candidate.follow_file()
            if refusal := self._candidate.refusal:
                raise DHTError(refusal)
        else:
            self._candidate = Product(
                *(self.name, self._shadow_path, self.log, None, *self._choice),
                modes=self._modes[-1:],
                role="shadow",
            )
