"""The HTTP API."""

from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import prometheus_client as prometheus
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException

from dht import __version__
from dht.app.give_way import GiveWay
from dht.app.guard import Guard, problem
from dht.app.metrics import Metrics
from dht.app.review import review_routes
from dht.app.schemas import (
    IMAGE_PROBLEMS,
    IMAGE_REQUEST,
    PART_REQUEST,
    PartResult,
    Service,
    problems,
)
from dht.app.uploads import PartUpload, Upload, Uploads
from dht.core.errors import DHTError, ImageError
from dht.line.inspector import Inspector, UnknownModelError
from dht.line.parts import in_new_cycle, judge_part
from dht.line.severity import worst
from dht.line.summary import ModelStatus, status_of
from dht.line.worker import cause_of
from dht.store.records import InspectionRecord, legible

STATUSES = {
    ImageError: 422,
    UnknownModelError: 404,
    DHTError: 503,
    MemoryError: 503,
    Exception: 500,
}


def create_app(
    inspector: Inspector,
    token: str | None = None,
    queue: int = 64,
    max_bytes: int = 10**8,
    routers: Sequence[APIRouter] = (),
) -> FastAPI:
    uploads = Uploads(queue, max_bytes)
    metrics = Metrics(inspector, uploads)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with uploads.pool, ThreadPoolExecutor(1) as background:
            background.submit(inspector.log.history.warm)
            yield

    # The interactive docs are off: they load scripts from the internet.
    app = FastAPI(
        title="dht-vision",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        responses=problems(401, 403),
    )
    app.state.uploads, app.state.metrics = uploads, metrics
    app.add_middleware(GiveWay, pace=inspector.pace)
    app.add_middleware(Guard, token=token)

    async def refuse(_: Request, error: Exception) -> Response:
        status = next(code for kind, code in STATUSES.items() if isinstance(error, kind))
        message, headers = cause_of(error), None
        if isinstance(error, HTTPException):
            status, message, headers = error.status_code, error.detail, error.headers
        elif isinstance(error, RequestValidationError):
            status, message = 422, "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())
        metrics.refusals.labels(status).inc()
        return JSONResponse(problem(legible(message)), status, headers)

    for kind in (HTTPException, RequestValidationError, *STATUSES):
        app.add_exception_handler(kind, refuse)

    @app.post(
        "/v1/predict",
        openapi_extra=IMAGE_REQUEST,
        responses={200: {"model": InspectionRecord}} | IMAGE_PROBLEMS,
    )
    async def predict(request: Request) -> Response:
        """Inspects one image, sent as the body or as a form's one file, and logs the result."""

        def work(upload: Upload) -> Response:
            live = inspector.model_for(upload.capture, *upload.models)
            answer = inspector.inspect(upload.capture, live, upload.mode).to_dict()
            return JSONResponse(answer, 422 if answer["error"] else 200)

        with metrics.seconds.time():
            return await uploads.run(request, work)

    @app.post(
        "/v1/parts",
        openapi_extra=PART_REQUEST,
        responses={200: {"model": PartResult}} | IMAGE_PROBLEMS,
    )
    async def inspect_part(request: Request) -> Response:
        """Inspects a part from a form with one file for each view. It gets the worst decision."""

        def work(upload: PartUpload) -> Response:
            tags = in_new_cycle(upload.tags)
            judgements = judge_part(inspector, upload.product, upload.views, tags, upload.mode)
            views = [each.to_dict() for each in inspector.record_all(judgements)]
            answer: PartResult = {
                "decision": worst(each["decision"] for each in views),
                "error": next((each["error"] for each in views if each["error"]), None),
                "views": views,
            }
            return JSONResponse(answer, 422 if answer["error"] else 200)

        with metrics.seconds.time():
            return await uploads.run_part(request, work)

    @app.get("/v1/model", responses=problems(404, 422))
    def model(product: str | None = None) -> ModelStatus:
        """A product's model, and the escape rate that its training data supports."""
        return status_of(inspector.model(*([] if product is None else [product])))

    @app.get("/v1/models", responses=problems(503))
    def models() -> list[Service]:
        """Every model in service, and how the candidate in its shadow compares."""
        compare = inspector.shadows.results.agreement
        return [
            Service(
                live=status_of(each.live),
                shadow=status_of(shadow) if shadow else None,
                agreement=compare(shadow.model.hash) if shadow else None,
            )
            for each, shadow in ((each, each.shadow) for each in inspector.products)
        ]

    @app.post("/v1/reload", responses=problems(404, 409, 422))
    def reload(product: str | None = None) -> dict[str, str]:
        """Loads a product's model file now, rather than within a second of its change."""
        chosen = inspector.product(inspector.model().product if product is None else product)
        try:
            chosen.reload()
        except DHTError as error:
            raise HTTPException(409, str(error)) from error
        return {"model": chosen.live.model.hash}

    @app.get("/healthz", responses=problems(503))
    async def health() -> dict[str, str]:
        """503 means that only a restart will help."""
        if any(worker.has_died for worker in inspector.workers):
            raise HTTPException(503, "a background job has stopped. Restart the service.")
        return {"status": "alive"}

    @app.get("/readyz", responses=problems(503))
    def readiness() -> dict[str, str]:
        """200 if a part could be judged and logged now."""
        if uploads.taken >= uploads.places:
            raise HTTPException(503, "the queue is full.")
        try:
            inspector.check_ready()
            if trouble := next((each for check in inspector.checks for each in check()), None):
                raise DHTError(trouble)
        except DHTError as error:  # this route needs no token, so it names no path
            raise HTTPException(503, "not ready. The service's output gives the cause.") from error
        return {"status": "ready"}

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        return Response(metrics.render(), media_type=prometheus.CONTENT_TYPE_LATEST)

    for router in (review_routes(inspector, uploads), *routers):
        app.include_router(router)
    return app
