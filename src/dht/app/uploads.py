"""Takes images off the wire, within a bounded queue, and hands them to the engine's threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from dht.core.parallel import cores
from dht.line.inspector import Capture
from dht.runtime.engines import Mode
from dht.store.records import Tags

UPLOAD_SECONDS = 60  # so that a stalled client gives its place back
LONGEST_FIELD = 1000  # characters
MOST_VIEWS = 32
TAGS = ["part", "lot", "station", "view"]
MODEL_FIELDS = ["model", "product"]
type Files = list[tuple[str, Capture]]  # each under its field's name
type Fields = list[tuple[str, str]]


@dataclass(frozen=True)
class Upload:
    capture: Capture
    models: list[str]  # every name by which the caller asked for a model
    mode: Mode


@dataclass(frozen=True)
class PartUpload:
    views: dict[str, Capture]
    product: str
    tags: Tags
    mode: Mode


class Uploads:
    def __init__(self, places: int, max_bytes: int) -> None:
        self.places, self.max_bytes, self.taken = places, max_bytes, 0
        self.pool = ThreadPoolExecutor(2 * cores(), "inspect")

    async def run[T](self, request: Request, work: Callable[[Upload], T]) -> T:
        def unpack(files: Files, given: Fields, mode: Mode) -> T:
            if len(files) != 1:
                raise HTTPException(400, f"send one file, not {len(files)}.")
            models = [value for field, value in given if field in MODEL_FIELDS]
            return work(Upload(replace(files[0][1], tags=_tags(given)), models, mode))

        return await self._run(request, unpack, most_files=2)

    async def run_part[T](self, request: Request, work: Callable[[PartUpload], T]) -> T:
        def unpack(files: Files, given: Fields, mode: Mode) -> T:
            views, products = dict(files), {value for field, value in given if field == "product"}
            if len(views) < len(files) or "" in views:
                raise HTTPException(400, "send a form with one file for each view, under its name.")
            if len(products) != 1:
                raise HTTPException(400, "name one `product`.")
            return work(PartUpload(views, products.pop(), _tags(given), mode))

        return await self._run(request, unpack, MOST_VIEWS)

    async def _run[T](
        self, request: Request, work: Callable[[Files, Fields, Mode], T], most_files: int
    ) -> T:
        """A request that is alone gets every core; several share the cores, one image on each."""
        if self.taken >= self.places:
            raise HTTPException(503, "the queue is full. Try again.", {"Retry-After": "1"})
        self.taken += 1
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                files, form = await self._read(request, most_files)
            mode: Mode = "latency" if self.taken == 1 else "throughput"
            given = [*form, *request.query_params.multi_items()]
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self.pool, work, files, given, mode)
        except (TimeoutError, ClientDisconnect) as error:
            raise HTTPException(408, "the image did not arrive whole.") from error
        finally:
            self.taken -= 1

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise HTTPException(413, f"the body is past the limit of {self.max_bytes:,} bytes.")

    async def _read(self, request: Request, most_files: int) -> tuple[Files, Fields]:
        self._check_size(int(request.headers.get("content-length", 0)))
        size = 0

        async def receive() -> Message:
            nonlocal size
            message = await request.receive()
            size += len(message.get("body", b""))
            self._check_size(size)
            return message

        limited = Request(request.scope, receive)
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            return [("", Capture(await limited.body()))], []
        try:
            async with limited.form(max_files=most_files, max_fields=20) as form:
                files = [
                    (field, Capture(await file.read(), (file.filename or "")[:500] or None))
                    for field, file in form.multi_items()
                    if isinstance(file, UploadFile)
                ]
                return files, [(name, v) for name, v in form.multi_items() if isinstance(v, str)]
        except (ValueError, LookupError) as error:
            raise HTTPException(400, "the multipart body is malformed.") from error


def _tags(given: Fields) -> Tags:
    tags = {name: value for name, value in given if name in TAGS}
    for name, value in tags.items():
        if len(value) > LONGEST_FIELD:
            raise HTTPException(422, f"{name} is past the limit of {LONGEST_FIELD:,} characters.")
    return Tags(**tags)
