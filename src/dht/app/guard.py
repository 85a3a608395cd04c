"""Keeps other machines without the token, and other web pages, away from the service."""

import hmac

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dht.line.network import is_loopback

OPEN, FILES = {"/", "/healthz", "/readyz"}, "/page/"  # they hold no data
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src 'self'; connect-src 'self'; "
    "img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    def refusal(self, scope: Scope) -> tuple[int, str] | None:
        if scope["path"] in OPEN or scope["path"].startswith(FILES):
            return None
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        if self.token:  # which no other page has, and no browser sends by itself
            given = headers.get("authorization", "").encode("latin-1")
            is_right = hmac.compare_digest(given, f"Bearer {self.token}".encode())
            return None if is_right else (401, "send the token as 'Authorization: Bearer TOKEN'.")
        # A page can point a name of its own at 127.0.0.1, so the name must be loopback's.
        if not is_loopback(host if host.endswith("]") else host.rsplit(":", 1)[0]):
            return 403, "without a token, the service answers only as localhost."
        is_ours = origin is None or origin.partition("://")[2] == host
        if not is_ours or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return 403, "requests from other web pages are refused."
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        app = self.app
        if scope["type"] == "http" and (refused := self.refusal(scope)):
            challenge = {"WWW-Authenticate": "Bearer"} if refused[0] == 401 else None
            app = JSONResponse(problem(refused[1]), refused[0], challenge)
        await app(scope, receive, send_with_headers)


def problem(message: str) -> dict[str, str]:
    """Every refusal says `error`, so a caller that reads only the decision never passes a part."""
    return {"decision": "error", "error": message}
