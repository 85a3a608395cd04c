"""Fits the pages' requests into the gaps between a PLC's parts. Without parts, it does nothing."""

import asyncio
import time
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dht.line.pace import LOOK, Pace

URGENT = {"/v1/predict", "/v1/parts", "/healthz"}
ROOM = 0.015  # seconds that a request is taken to need
PATIENCE = 1.0  # seconds until a request goes ahead regardless


class GiveWay:
    def __init__(self, app: ASGIApp, pace: Pace) -> None:
        self.app, self.pace, self._turn = app, pace, asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in URGENT or not self.pace.is_running():
            return await self.app(scope, receive, send)
        has_turn = False
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                has_turn = await self._turn.acquire()

        def end_turn() -> None:
            nonlocal has_turn
            if has_turn:
                has_turn = False
                self._turn.release()

        async def send_in_gaps(message: Message) -> None:
            end_turn()
            await send(message)
            if message.get("more_body"):
                await self._gap()

        try:
            await self._gap()
            await self.app(scope, receive, send_in_gaps)
        finally:
            end_turn()

    async def _gap(self) -> None:
        """On a line with no gap that is long enough, any gap must do in the end."""
        waited, started = 0.0, time.perf_counter()
        while waited < PATIENCE and not self.pace.has_room(ROOM if waited < PATIENCE / 5 else 0):
            await asyncio.sleep(LOOK)
            waited = time.perf_counter() - started
