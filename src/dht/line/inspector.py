"""Image in, logged result out. Every source of images goes through here."""

import random
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import numpy as np

from dht.core.errors import DHTError, ImageError
from dht.core.result import Decision, Prediction
from dht.line.pace import Pace
from dht.line.product import LiveModel, Product
from dht.line.shadow import ShadowRunner, Trial
from dht.line.sinks.courier import Courier
from dht.line.worker import Worker, cause_of, report
from dht.runtime.engines import Mode
from dht.store.database import LogError
from dht.store.log import Log
from dht.store.records import Inspection, Judgement, Queued, StoredImage, Tags

SYNC = 0.015  # seconds that syncing the log is taken to need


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


def refusal_of(
    cause: str, tags: Tags, live: LiveModel | None = None, name: str | None = None
) -> Judgement:
    """The decision `error`, for an image that no model saw."""
    product, model = (live.product, live.model.hash) if live else ("", "")
    is_provisional = bool(live and live.provisional)
    result = Prediction.failed(name, cause)
    return Judgement(result, tags, product, model, is_provisional, False, None)


class Inspector:
    """`sample` is the share of passed parts that is queued for review.

    `views` names each product's views, where it has any. A view with a model of its own is among
    `products` as PRODUCT/VIEW.
    """

    def __init__(
        self,
        log: Log,
        products: Sequence[Product] = (),
        couriers: Sequence[Courier] = (),
        sample: float = 0.01,
        views: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.log, self.products, self.couriers, self.sample = log, list(products), couriers, sample
        self.views = views or {}
        self.pace = Pace()
        self.shadows = ShadowRunner(log, self.pace)
        self.results: Counter[tuple[Decision, str]] = Counter()  # logged since the start, by label
        self.checks: list[Callable[[], Iterable[str]]] = []  # each gives a source's troubles
        # After a failure that may be the engine's, the last image that it could judge is its test.
        self._last_judged: tuple[Capture, str] | None = None
        self._is_engine_doubted = False
        self._counting = threading.Lock()
        self._own_workers = [
            Worker("Following the models' files", self._follow_files, 1),
            Worker("Syncing the log", self._sync, 1),
            self.shadows.worker,
        ]
        self.workers = [*self._own_workers, *(courier.worker for courier in couriers)]

    def add(self, product: Product) -> None:
        if any(each.name == product.name for each in self.products):
            raise DHTError(f"'{product.name}' is in service already. Release a model to it.")
        self.products = [*self.products, product]

    def product(self, name: str) -> Product:
        name = self.model(name).product
        return next(each for each in self.products if each.name == name)

    def _sync(self) -> None:
        """The first write after a checkpoint waits for the disk, so no part is left to make it."""
        self.pace.await_room(SYNC, patience=0.5)
        self.log.db.checkpoint()
        if self.pace.is_running():
            with suppress(LogError):  # which the log itself reports
                self.log.db.check()

    def _follow_files(self) -> None:
        with ExitStack() as stack:  # so that one product's failure keeps no other waiting
            for product in self.products:
                stack.callback(product.follow_file)

    def model(self, *names: str, view: str | None = None) -> LiveModel:
        """The one that goes by all of `names`, each a product's name or a model's hash."""
        live = [product.live for product in self.products]

        def in_service(name: str) -> str:
            """The view's own model, where it has one. A product's only view need not be named."""
            views = self.views.get(name, ())
            own = f"{name}/{views[0] if len(views) == 1 else view}"
            return own if any(each.product == own for each in live) else name

        wanted = set(map(in_service, names))
        found = [each for each in live if wanted <= {each.product, each.model.hash}]
        if len(found) == 1:
            views = self.views.get(found[0].product, ())
            if view is None or len(views) < 2 or view in views:
                return found[0]
            known = ", ".join(f"'{name}'" for name in views)
            raise UnknownModelError(f"'{found[0].product}' has no view '{view}'. Name {known}.")
        if not live:
            raise UnknownModelError("no model is in service yet. Release one.")
        listed = " and ".join(f"'{name}'" for name in dict.fromkeys(names))
        asked = f"{'more than one' if found else 'no'} model in service is called {listed}"
        known = ", ".join(f"'{each.product}' ({each.model.hash})" for each in live)
        raise UnknownModelError(
            f"{asked if names else 'no model was named'}. Name one of: {known}."
        )

    def model_for(self, capture: Capture, *names: str) -> LiveModel:
        """As `model`. An image of a product that has several views must say which it shows."""
        live = self.model(*names, view=capture.tags.view)
        if capture.tags.view is None and len(views := self.views.get(live.product, ())) > 1:
            raise UnknownModelError(f"'{live.product}' needs a view. Name: {', '.join(views)}.")
        return live

    def inspect(self, capture: Capture, live: LiveModel, mode: Mode = "latency") -> Inspection:
        return self.record(self.judge(capture, live, mode))

    def judge(self, capture: Capture, live: LiveModel, mode: Mode = "latency") -> Judgement:
        """Logs nothing, and never raises: what cannot be judged gets the decision `error`."""
        model, name = live.model, capture.name
        try:
            if capture.error:
                raise ImageError(capture.error)
            source = capture.content if capture.pixels is None else capture.pixels
            result = model.predict_one(source, name, mode if mode in live.modes else live.modes[0])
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
        return self.record_all([judgement], account)[0]

    def record_all(
        self,
        judgements: Sequence[Judgement],
        account: Callable[[Inspection], None] | None = None,
        amend: Callable[[Judgement], Judgement] | None = None,
    ) -> list[Inspection]:
        """All or none. `amend` has the last word on each, once the log is ready to take it."""
        size = sum(len(each.image.content) for each in judgements if each.image)
        logged = []
        with self.log.db.transaction(sync=account is not None, size=size):
            for judgement in map(amend, judgements) if amend else judgements:
                inspection = self.log.inspections.add(judgement, self._queue_for(judgement.result))
                for courier in self.couriers:
                    if courier.sink.takes_all:
                        courier.add(inspection.id)
                if account:
                    account(inspection)
                logged.append((judgement, inspection))
        for courier in self.couriers:
            courier.worker.wake()
        for judgement, inspection in logged:
            self._follow_up(judgement, inspection)
        return [inspection for _, inspection in logged]

    def _follow_up(self, judgement: Judgement, inspection: Inspection) -> None:
        result, image = judgement.result, judgement.image
        with self._counting:
            self.results[result.decision, result.label or ""] += 1
        for product in self.products:
            if product.name == judgement.product and image and (candidate := product.shadow):
                self.shadows.offer(Trial(candidate, inspection.id, result, image))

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
        of_sources = [trouble for check in self.checks for trouble in check()]
        return [*refusals, *filter(None, others), *of_sources]

    @contextmanager
    def running(self) -> Iterator[None]:
        """Follows the models' files, and feeds the sinks."""
        with ExitStack() as stack:
            for worker in self._own_workers:
                stack.enter_context(worker.running())
            for courier in self.couriers:
                stack.enter_context(courier.running())
            yield
