"""Takes images off the wire, within a bounded queue, and hands them to the engine's threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import Message

from dht.core.parallel import cores
from dht.runtime.engines import Mode

T = TypeVar("T")
UPLOAD_SECONDS = 60  # so that a stalled client gives its place back


class Intake:
    def __init__(self, places: int, max_bytes: int) -> None:
        self.places, self.max_bytes, self.taken = places, max_bytes, 0
        self.pool = ThreadPoolExecutor(2 * cores(), "inspect")

    async def run(
        self, request: Request, work: Callable[[bytes, str | None, dict[str, str], Mode], T]
    ) -> T:
        """Calls `work` with the image, its name, the form's other fields and the engine's mode.

        A request that is alone gets every core; several share the cores, one image on each.
        """
        if self.taken >= self.places:
            raise HTTPException(503, "the queue is full. Try again.", {"Retry-After": "1"})
        self.taken += 1
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                upload = await self._read(request)
            mode: Mode = "latency" if self.taken == 1 else "throughput"
            return await asyncio.get_running_loop().run_in_executor(self.pool, work, *upload, mode)
        except (TimeoutError, ClientDisconnect) as error:
            raise HTTPException(408, "the image did not arrive whole.") from error
        finally:
            self.taken -= 1

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise HTTPException(413, f"the body is past the limit of {self.max_bytes:,} bytes.")

    async def _read(self, request: Request) -> tuple[bytes, str | None, dict[str, str]]:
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
            return await limited.body(), None, {}
        try:
            async with limited.form(max_files=2, max_fields=20) as form:
                files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
                if len(files) != 1:
                    raise HTTPException(400, f"send one file, not {len(files)}.")
                fields = {
                    name: value[:200] for name, value in form.items() if isinstance(value, str)
                }
                return await files[0].read(), (files[0].filename or "")[:500] or None, fields
        except (ValueError, LookupError) as error:
            raise HTTPException(400, "the multipart body is malformed.") from error
