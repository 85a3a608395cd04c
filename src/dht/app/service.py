"""The HTTP API."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException

from dht import __version__
from dht.app.guard import Guard, problem
from dht.app.metrics import Metrics
from dht.app.review import review_routes
from dht.app.schemas import IMAGE_PROBLEMS, IMAGE_REQUEST, problems
from dht.app.uploads import Upload, Uploads
from dht.core.errors import DHTError, ImageError
from dht.line.inspector import Inspector, UnknownModelError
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
    inspector: Inspector, token: str | None = None, queue: int = 64, max_bytes: int = 10**8
) -> FastAPI:
    uploads = Uploads(queue, max_bytes)
    metrics = Metrics(inspector, uploads)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with uploads.pool:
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
            live = inspector.model(*upload.models)
            answer = inspector.inspect(upload.capture, live, upload.mode).to_dict()
            metrics.results.labels(answer["decision"], answer["label"] or "").inc()
            return JSONResponse(answer, 422 if answer["error"] else 200)

        started = time.perf_counter()
        response = await uploads.run(request, work)
        metrics.seconds.observe(time.perf_counter() - started)
        return response

    @app.get("/v1/model")
    def model() -> ModelStatus:
        """The model in service, and the escape rate that its training data supports."""
        return status_of(inspector.model())

    @app.post("/v1/reload", responses=problems(409))
    def reload() -> dict[str, str]:
        """Loads the model file now, rather than within a second of its change."""
        try:
            for product in inspector.products:
                product.reload()
        except DHTError as error:
            raise HTTPException(409, str(error)) from error
        return {"model": inspector.model().model.hash}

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
        except DHTError as error:  # this route needs no token, so it names no path
            raise HTTPException(503, "not ready. The service's output gives the cause.") from error
        return {"status": "ready"}

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        return Response(metrics.render(), media_type=prometheus.CONTENT_TYPE_LATEST)

    app.include_router(review_routes(inspector, uploads))
    return app
