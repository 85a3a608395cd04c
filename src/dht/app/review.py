"""The app's screens for a running line: Review, History and Try."""

from fastapi import APIRouter

from dht.app.answering import answering_routes
from dht.app.history import history_routes
from dht.app.overview import overview_routes
from dht.app.pages import Screen, page_routes
from dht.app.pictures import Pictures
from dht.app.trials import trial_routes
from dht.app.uploads import Uploads
from dht.line.inspector import Inspector

LINE_SCREENS = [
    Screen("review", "Review", "inbox", "Line", "line/review.js"),
    Screen("history", "History", "chart-line", "Line", "line/history.js"),
    Screen("try", "Try", "scan-search", "Line", "line/try.js"),
]


def review_routes(inspector: Inspector, uploads: Uploads) -> APIRouter:
    routes, pictures = APIRouter(), Pictures()
    for each in (
        page_routes(lambda: LINE_SCREENS),
        overview_routes(inspector),
        answering_routes(inspector),
        history_routes(inspector, pictures),
        trial_routes(inspector, uploads, pictures),
    ):
        routes.include_router(each)
    return routes
