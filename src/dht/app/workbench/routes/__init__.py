"""The service of `dht app`: the line's routes and screens, and the workbench's."""

from collections.abc import AsyncIterator

from fastapi import APIRouter, Depends, FastAPI, HTTPException

from dht.app.pages import Screen
from dht.app.review import LINE_SCREENS
from dht.app.schemas import problems
from dht.app.service import create_app
from dht.app.workbench.errors import BadInputError, ConflictError, NotFoundError
from dht.app.workbench.routes.judge import judge_routes
from dht.app.workbench.routes.label import label_routes
from dht.app.workbench.routes.release import release_routes
from dht.app.workbench.routes.train import train_routes
from dht.app.workbench.workbench import Workbench

STATUSES = {NotFoundError: 404, ConflictError: 409, BadInputError: 422}
SCREENS = [
    Screen(name, name.capitalize(), icon, "Workbench", f"workbench/{name}.js")
    for name, icon in (
        ("label", "tags"),
        ("train", "graduation-cap"),
        ("judge", "scale"),
        ("release", "rocket"),
    )
]


async def _refusals() -> AsyncIterator[None]:
    try:
        yield
    except (NotFoundError, ConflictError, BadInputError) as error:
        raise HTTPException(STATUSES[type(error)], str(error)) from error


def create_workbench_app(bench: Workbench, token: str | None = None) -> FastAPI:
    routes = APIRouter(
        prefix="/v1/workbench",
        tags=["workbench"],
        dependencies=[Depends(_refusals)],
        responses=problems(404, 409, 422, 503),
    )
    for screen in (label_routes, train_routes, judge_routes, release_routes):
        routes.include_router(screen(bench))
    app = create_app(bench.inspector, token, routers=[routes])
    app.state.screens = lambda: [*SCREENS, *LINE_SCREENS]
    return app
