"""The web app's files, and the list of its screens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from dht import __version__

WEB = Path(__file__).with_name("web")
# Each type is stated, since on Windows `mimetypes` trusts the registry, which is often wrong.
TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}


@dataclass(frozen=True)
class Screen:
    name: str  # its address is /#/NAME
    title: str
    icon: str  # one of web/vendor/lucide.js
    group: str  # its heading in the navigation
    module: str  # under web/


@dataclass(frozen=True)
class About:
    version: str
    screens: list[Screen]


def page_routes(screens: Callable[[], Sequence[Screen]]) -> APIRouter:
    """The page shows `screens`, the first at its start, and follows when they change. An app that
    adds routes to another's replaces the function, as `app.state.screens`."""
    routes = APIRouter(tags=["app"])
    files = {
        path.relative_to(WEB).as_posix(): path for path in WEB.rglob("*") if path.suffix in TYPES
    }

    @routes.get("/page/{name:path}", include_in_schema=False)
    def file(name: str) -> Response:
        if not (path := files.get(name)):
            raise HTTPException(404, "the app has no such file.")
        return Response(path.read_bytes(), media_type=TYPES[path.suffix])

    @routes.get("/", include_in_schema=False)
    def index() -> Response:
        return file("index.html")

    @routes.get("/v1/app")
    def about(request: Request) -> About:
        """The screens that this service has."""
        return About(__version__, list(getattr(request.app.state, "screens", screens)()))

    return routes
