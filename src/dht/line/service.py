"""The HTTP service."""

import json
import socket
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import prometheus_client as prometheus
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from dht import __version__
from dht.core.errors import DHTError, ImageError
from dht.line.guard import Guard, is_loopback, problem
from dht.line.intake import Intake
from dht.line.review import PAGE, review_routes
from dht.line.schemas import IMAGE_BODY, Result, problems
from dht.line.slot import Slot
from dht.runtime.engines import Mode
from dht.store.log import Log, Tags

TAGS = ("part", "lot", "station")
TAG_PARAMETERS = [{"name": tag, "in": "query", "schema": {"type": "string"}} for tag in TAGS]
LEAST_TOKEN = 8  # characters


def _json(body: object, status: int = 200, headers: object = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")  # type: ignore[arg-type]


class Metrics:
    def __init__(self, slot: Slot, intake: Intake) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.results = prometheus.Counter(
            "dht_results", "Images", ["decision", "label"], registry=registry
        )
        self.refusals = prometheus.Counter(
            "dht_refusals", "Requests refused", ["status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "dht_request_seconds", "Time to a result", registry=registry
        )
        queued = prometheus.Gauge("dht_queue", "Requests under way", registry=registry)
        queued.set_function(lambda: intake.taken)
        refused = prometheus.Gauge(
            "dht_model_refused", "1 if the newest model is not in service", registry=registry
        )
        refused.set_function(lambda: slot.refusal is not None)


def create_app(
    slot: Slot, log: Log, token: str | None = None, queue: int = 64, max_bytes: int = 10**8
) -> FastAPI:
    intake = Intake(queue, max_bytes)
    metrics = Metrics(slot, intake)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=slot.follow, args=[stop], daemon=True).start()
        yield
        stop.set()
        intake.pool.shutdown()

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
        status, message, headers = 422 if isinstance(error, ImageError) else 503, str(error), None
        if isinstance(error, HTTPException):
            status, message, headers = error.status_code, error.detail, error.headers
        elif isinstance(error, RequestValidationError):
            status, message = 422, "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())
        metrics.refusals.labels(status).inc()
        return _json(problem(message or "out of memory."), status, headers)

    for kind in (HTTPException, RequestValidationError, DHTError, MemoryError):
        app.add_exception_handler(kind, refuse)

    @app.post(
        "/v1/predict",
        openapi_extra=IMAGE_BODY | {"parameters": TAG_PARAMETERS},
        responses={200: {"model": Result}} | problems(400, 408, 413, 422, 503),
    )
    async def predict(request: Request) -> Response:
        """Inspects one image, sent as the body or as a form's one file, and logs the result."""

        def work(content: bytes, name: str | None, fields: dict[str, str], mode: Mode) -> Response:
            model, given = slot.model, fields | dict(request.query_params)
            result = model.predict_one(content, name, mode)
            number = log.record(model, result, content, Tags(*map(given.get, TAGS)))
            metrics.results.labels(result.decision, result.label or "").inc()
            return _json(
                result.to_dict() | {"id": number, "model": model.hash}, 422 if result.error else 200
            )

        started = time.perf_counter()
        response = await intake.run(request, work)
        metrics.seconds.observe(time.perf_counter() - started)
        return response

    @app.post("/v1/reload", responses=problems(409))
    def reload() -> dict[str, str]:
        """Loads the model file now, rather than within a second of its change."""
        slot.reload()
        if slot.refusal:
            raise HTTPException(409, slot.refusal)
        return {"model": slot.model.hash}

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "alive"}

    @app.get("/readyz", responses=problems(503))
    async def readiness() -> dict[str, str]:
        if intake.taken >= intake.places:
            raise HTTPException(503, "the queue is full.")
        return {"status": "ready"}

    @app.get("/metrics", response_class=PlainTextResponse)
    def prometheus_metrics() -> Response:
        return Response(
            prometheus.generate_latest(metrics.registry), media_type=prometheus.CONTENT_TYPE_LATEST
        )

    app.include_router(review_routes(slot, log, intake))
    app.mount("/page", StaticFiles(directory=PAGE))
    return app


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if not token and not is_loopback(host):
        raise DHTError(f"listening on '{host}' needs a token. Set DHT_TOKEN, or pass --token.")
    if token and len(token) < LEAST_TOKEN:
        raise DHTError(f"the token must have at least {LEAST_TOKEN} characters.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise DHTError(
            f"cannot listen on {host}:{port} ({error.strerror}). Choose another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(
        uvicorn.Config(app, log_level="warning", access_log=False, timeout_keep_alive=75)
    )
