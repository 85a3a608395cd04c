"""Finding parts in the log, its figures over time, and exporting a selection."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.responses import StreamingResponse

from dht.app import exports
from dht.app.details import NO_IMAGE, Details, details_of, with_key
from dht.app.pictures import PICTURE_ROUTE, LookQuery, Pictures
from dht.app.schemas import problems
from dht.core.result import Decision
from dht.data.decode import decode
from dht.data.names import is_good_name
from dht.line.inspector import Inspector
from dht.store.history import END, Review, Scope, Search, Step, Values, time_of
from dht.store.records import Inspection, InspectionRecord, ModelChange

Seconds = Annotated[int, Query(ge=0, le=END, description="Seconds since 1970.")]
Text = Annotated[str | None, Query(max_length=1000)]


def _scope(
    start: Seconds = 0,
    end: Seconds = END,
    product: Text = None,
    station: Text = None,
    lot: Text = None,
) -> Scope:
    return Scope(start, end, product, station, lot)


def _search(
    scope: Annotated[Scope, Depends(_scope)],
    text: Text = None,
    decision: Decision | None = None,
    label: Text = None,
    review: Review | None = None,
) -> Search:
    return Search(scope, text and text.strip(), decision, label, review)


Searched = Annotated[Search, Depends(_search)]


@dataclass(frozen=True)
class Row:
    record: InspectionRecord
    has_image: bool
    reviewed: str | None


@dataclass(frozen=True)
class Rows:
    rows: list[Row]  # the newest first
    has_more: bool
    total: int  # images
    is_at_least: bool  # there are more, which were not counted


@dataclass(frozen=True)
class Yield:
    seconds: int  # of one step
    steps: list[Step]
    changes: list[ModelChange]


@dataclass(frozen=True)
class Defects:
    label: str
    images: int


def history_routes(inspector: Inspector, pictures: Pictures) -> APIRouter:
    routes = APIRouter(prefix="/v1/history", tags=["history"], responses=problems(422, 503))
    log = inspector.log

    def content_of(inspection: Inspection) -> bytes:
        stored = log.images.get(inspection.id)
        if not (content := stored.content if stored else log.good_parts.content(inspection.id)):
            raise HTTPException(404, NO_IMAGE)
        return content

    @routes.get("")
    def find(
        search: Searched,
        before: Annotated[int | None, Query(ge=0, le=2**53)] = None,
        limit: Annotated[int, Query(ge=1, le=500)] = 50,
    ) -> Rows:
        """The images that match. For the next page, send the last row's ID as `before`."""
        found = log.history.find(search, before, limit + 1)
        page = found.inspections[:limit]
        stored = log.images.stored([each.id for each in page])
        rows = [Row(each.to_dict(), each.id in stored, each.reviewed) for each in page]
        return Rows(rows, len(found.inspections) > limit, found.total, found.is_at_least)

    @routes.get("/values")
    def values() -> Values:
        return log.history.values()

    @routes.get("/yield")
    def yield_over_time(
        scope: Annotated[Scope, Depends(_scope)],
        offset: Annotated[int, Query(ge=-1440, le=1440, description="Minutes east of UTC.")] = 0,
    ) -> Yield:
        """Parts by decision, in steps that suit the time that they span."""
        changes = log.releases.changes(time_of(scope.start), time_of(scope.end), scope.product)
        return Yield(*log.history.over_time(scope, 60 * offset), changes)

    @routes.get("/defects")
    def defects(scope: Annotated[Scope, Depends(_scope)]) -> list[Defects]:
        """Images by class: the last answer's, or else the model's. The most common come first."""
        good = {product.live.model.good for product in inspector.products}
        return [
            Defects(label, images)
            for label, images in log.history.by_label(scope)
            if label not in good and not is_good_name(label)
        ]

    @routes.get("/results.csv", response_class=Response, responses=_file("text/csv"))
    def results(search: Searched) -> Response:
        return StreamingResponse(exports.table(log, search), media_type="text/csv")

    @routes.get("/images.zip", response_class=Response, responses=_file("application/zip"))
    def images(search: Searched) -> Response:
        """The matches' stored images, as the files that they came in."""
        return StreamingResponse(exports.archive(log, search), media_type="application/zip")

    @routes.get("/{key}", responses=problems(404))
    def details(key: str) -> Details:
        return details_of(inspector, with_key(log, key))

    @routes.get("/{key}/picture", **PICTURE_ROUTE)
    def picture(key: str, look: LookQuery) -> Response:
        def load() -> np.ndarray:
            return decode(content_of(with_key(log, key)))

        return pictures.respond(key, load, look)

    return routes


def _file(kind: str) -> dict[int | str, dict[str, object]]:
    return {200: {"content": {kind: {}}}}
