"""How the line is doing now."""

from dataclasses import dataclass
from time import time

from fastapi import APIRouter

from dht.app.schemas import problems
from dht.core.result import Decision
from dht.line.inspector import Inspector
from dht.line.summary import ModelStatus, Summary, summary
from dht.store.history import END, Scope, time_of
from dht.store.records import ModelChange

SHIFT = 8 * 3600  # seconds


@dataclass(frozen=True)
class Shift:
    """The last eight hours, whichever models were in service."""

    decisions: dict[Decision, int]  # of parts
    changes: list[ModelChange]
    awaiting: int
    passes_checked: int  # of every product; 0 where no model is in service
    escapes_found: int
    alerts: list[str]
    models: list[ModelStatus]  # in service here
    products: list[str]  # in the log


def overview_routes(inspector: Inspector) -> APIRouter:
    routes, log = APIRouter(tags=["review"], responses=problems(422, 503)), inspector.log

    @routes.get("/v1/summary", responses=problems(404))
    def line_summary(product: str | None = None) -> Summary:
        """The last results of the model in service, their yield, and alerts."""
        name = product or next((each.name for each in inspector.products), None)
        return summary(inspector, inspector.model(*filter(None, [name])))

    @routes.get("/v1/shift")
    def shift(product: str | None = None) -> Shift:
        start = int(time()) - SHIFT
        summaries = [
            summary(inspector, each.live)
            for each in inspector.products
            if product in (None, each.name, each.name.partition("/")[0])
        ]
        alerts = [
            alert  # one that not every product has is that product's own
            if all(alert in other["alerts"] for other in summaries)
            else f"{each['product']}: {alert}"
            for each in summaries
            for alert in each["alerts"]
        ]
        return Shift(
            log.history.decisions(Scope(start, product=product)),
            log.releases.changes(time_of(start), time_of(END), product),
            log.inspections.count_awaiting(product),
            summaries[0]["passes_checked"] if summaries else 0,
            summaries[0]["escapes_found"] if summaries else 0,
            list(dict.fromkeys(alerts)) if summaries else inspector.troubles(),
            [each["status"] for each in summaries],
            log.history.products(),
        )

    return routes
