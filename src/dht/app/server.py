"""Runs the API on a socket, as a source of images."""

import socket
import threading

import uvicorn
from fastapi import FastAPI

from dht.core.errors import DHTError
from dht.line.network import is_loopback, listening

LEAST_TOKEN = 8  # characters
STOP_SECONDS = 30  # for requests under way to end


def check_token(host: str, token: str | None) -> None:
    if not token and not is_loopback(host):
        raise DHTError(f"listening on '{host}' needs a token. Set DHT_TOKEN.")
    if token and len(token) < LEAST_TOKEN:
        raise DHTError(f"the token must have at least {LEAST_TOKEN} characters.")


def listen(host: str, port: int, token: str | None, key: str = "--port") -> socket.socket:
    check_token(host, token)
    return listening(host, port, key)


def url_of(host: str, listener: socket.socket) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI, listener: socket.socket) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                log_level="warning",
                access_log=False,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=STOP_SECONDS,
            )
        )
        self.listener = listener

    def run(self, stop: threading.Event) -> None:  # type: ignore[override]
        self.stop = stop
        super().run([self.listener])

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self.stop.is_set()
