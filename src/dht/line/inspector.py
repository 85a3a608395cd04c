"""Image in, logged result out. Every source of images goes through here."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from dht.core.errors import DHTError, ImageError
from dht.core.result import Prediction
from dht.line.product import LiveModel, Product
from dht.line.sinks.courier import Courier
from dht.line.worker import Worker, cause_of, report
from dht.runtime.engines import Mode
from dht.store.log import Log
from dht.store.records import Inspection, Judgement, Queued, StoredImage, Tags


class UnknownModelError(DHTError):
    """A caller asked for a model that is not in service."""


@dataclass(frozen=True)
class Capture:
    """One image, as a source hands it over."""

    content: bytes  # the file, which is what the log keeps
    name: str | None = None
    tags: Tags = Tags()  # noqa: RUF009 (frozen)
    pixels: np.ndarray | None = None  # where the source has decoded it already
    error: str | None = None  # where the source knows that it cannot be judged


def failure_of(name: str | None, error: Exception) -> str:
    """The message for an image that raised, for whatever cause."""
    if isinstance(error, ImageError):
        return str(error)
    message = f"{name or 'the image'} could not be judged ({cause_of(error)})."
    report(message, error)
    return message


class Inspector:
    """`sample` is the share of passed parts that is queued for review."""

    def __init__(
        self,
        log: Log,
        products: Sequence[Product],
        couriers: Sequence[Courier] = (),
        sample: float = 0.01,
    ) -> None:
        self.log, self.products, self.couriers, self.sample = log, products, couriers, sample
        # After a failure that may be the engine's, the last image that it could judge is its test.
        self._last_judged: tuple[Capture, str] | None = None
        self._is_engine_doubted = False
        self._own_workers = [
            *(Worker(f"Following {each.path}", each.follow_file, 1) for each in products),
            Worker("Syncing the log", log.db.checkpoint, 1),
        ]
        self.workers = [*self._own_workers, *(courier.worker for courier in couriers)]

    def model(self, *names: str) -> LiveModel:
        """The one that goes by all of `names`, each a product's name or a model's hash."""
        live = [product.live for product in self.products]
        found = [each for each in live if set(names) <= {each.product, each.model.hash}]
        if len(found) == 1:
            return found[0]
        listed = " and ".join(f"'{name}'" for name in dict.fromkeys(names))
        asked = f"no model in service is called {listed}" if names else "no model was named"
        known = ", ".join(f"'{each.product}' ({each.model.hash})" for each in live)
        raise UnknownModelError(f"{asked}. Name one of: {known}.")

    def inspect(self, capture: Capture, live: LiveModel, mode: Mode = "latency") -> Inspection:
        return self.record(self.judge(capture, live, mode))

    def judge(self, capture: Capture, live: LiveModel, mode: Mode = "latency") -> Judgement:
        """Logs nothing, and never raises: what cannot be judged gets the decision `error`."""
        model, name = live.model, capture.name
        try:
            if capture.error:
                raise ImageError(capture.error)
            source = capture.content if capture.pixels is None else capture.pixels
            result = model.predict_one(source, name, mode)
        except Exception as error:
            result = Prediction.failed(name, failure_of(name, error))
            self._is_engine_doubted |= not isinstance(error, ImageError)
        image = None
        if result.heatmap is not None:
            self._last_judged, self._is_engine_doubted = (capture, live.product), False
            roi = model.manifest.preprocessing.region
            image = StoredImage(capture.content, result.heatmap, roi)
        flags = live.provisional is not None, live.is_unfamiliar(result)
        return Judgement(result, capture.tags, live.product, model.hash, *flags, image)

    def record(
        self, judgement: Judgement, account: Callable[[Inspection], None] | None = None
    ) -> Inspection:
        """Logs a result, and queues it for each sink. A source that keeps an `account` of its own
        has it written in the same transaction, which is then synced to the disk."""
        size = len(judgement.image.content) if judgement.image else 0
        with self.log.db.transaction(sync=account is not None, size=size):
            inspection = self.log.inspections.add(judgement, self._queue_for(judgement.result))
            for courier in self.couriers:
                courier.add(inspection.id)
            if account:
                account(inspection)
        for courier in self.couriers:
            courier.worker.wake()
        return inspection

    def _queue_for(self, result: Prediction) -> Queued | None:
        if result.decision == "pass":
            return "sample" if random.random() < self.sample else None
        return "review" if result.decision == "review" else None

    def check_workers(self) -> None:
        for worker in self.workers:
            if worker.has_died:
                raise DHTError(worker.trouble)

    def check_ready(self) -> None:
        """Raises DHTError unless a part could be judged and logged now."""
        self.check_workers()
        self.log.db.check()
        if self._is_engine_doubted and self._last_judged:
            capture, product = self._last_judged
            if error := self.judge(capture, self.model(product)).result.error:
                raise DHTError(error)

    def troubles(self) -> list[str]:
        refusals = [f"The new model was refused: {p.refusal}" for p in self.products if p.refusal]
        others = [self.log.db.trouble, *(worker.trouble for worker in self.workers)]
        return [*refusals, *filter(None, others)]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Follows the models' files, and feeds the sinks."""
        with ExitStack() as stack:
            for worker in self._own_workers:
                stack.enter_context(worker.running())
            for courier in self.couriers:
                stack.enter_context(courier.running())
            yield
