"""The Release screen's routes."""

import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from dht.app.schemas import ONE_LINE
from dht.app.workbench.errors import BadInputError
from dht.app.workbench.releasing import Record
from dht.app.workbench.routes.fields import Count, Number, Signed
from dht.app.workbench.versions import Version
from dht.app.workbench.workbench import Workbench
from dht.core.errors import DHTError
from dht.runtime.model import load
from dht.store.records import legible

MAX_BYTES = 500_000_000  # of a model's file
BINARY = "application/octet-stream"


class Models(BaseModel):
    models: list[Version]  # the newest first
    live: int | None
    file: str  # that the line runs
    refusal: str | None  # of a model that another program put there
    records: list[Record]


class Release(Signed):
    model: Count
    replaces: Count | None = Field(description="The model in service, as the page showed it.")
    note: str = Field("", max_length=500, pattern=r"^[^\x00-\x1f]*$")
    force: bool = Field(False, description="With a note, releases a model that is not fit.")


def release_routes(bench: Workbench) -> APIRouter:
    routes, line, versions = APIRouter(), bench.line, bench.versions

    @routes.get("/models")
    def models() -> Models:
        live = line.live()
        refusal = line.product.refusal if line.product else None
        return Models(
            models=versions.all(),
            live=live.number if live else None,
            file=legible(str(line.path)),
            refusal=refusal and legible(refusal),
            records=line.records(),
        )

    @routes.post("/releases")
    def release(asked: Release) -> Models:
        """To roll back, release an earlier model."""
        line.release(asked.model, asked.replaces, asked.by, asked.note.strip(), asked.force)
        return models()

    @routes.get(
        "/models/{number}/file", response_class=Response, responses={200: {"content": {BINARY: {}}}}
    )
    def download(number: Number) -> Response:
        return Response(versions.file(number).read_bytes(), media_type=BINARY)

    def adopt(path: Path, by: str) -> Version:
        try:
            return versions.adopt(load(path), by)
        except DHTError as error:
            raise BadInputError(str(error).replace(str(path), "that file")) from error

    @routes.post("/models", openapi_extra={"requestBody": {"content": {BINARY: {}}}})
    async def add(
        request: Request, by: Annotated[str, Query(max_length=100, pattern=ONE_LINE)]
    ) -> Version:
        """Adds a model that was trained elsewhere. The body is its file."""
        with tempfile.TemporaryDirectory() as folder:
            with (path := Path(folder, "model.dht")).open("wb") as file:
                async for chunk in request.stream():
                    file.write(chunk)
                    if max(file.tell(), int(request.headers.get("content-length", 0))) > MAX_BYTES:
                        raise HTTPException(413, f"a model has at most {MAX_BYTES // 10**6} MB.")
            return await run_in_threadpool(adopt, path, by)

    return routes
