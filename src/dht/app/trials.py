"""Trying an image on a model in service, without logging it."""

import base64
import secrets
import threading

from fastapi import APIRouter, HTTPException, Request, Response

from dht.app.pictures import PICTURE_ROUTE, Heat, LookQuery, Pictures, heat_of
from dht.app.schemas import IMAGE_PROBLEMS, IMAGE_REQUEST
from dht.app.uploads import Upload, Uploads
from dht.core.result import Record
from dht.data.decode import decode
from dht.line.inspector import Inspector
from dht.runtime import heatmaps

MOST_KEPT, KEPT_BYTES = 100, 200_000_000  # in memory, for the viewer


class Trial(Record):
    """A result that was not logged. Its `overlay` is a data URL."""

    model: str
    provisional: bool
    key: str  # of its picture, for as long as it is among the last tried
    heat: Heat


def trial_routes(inspector: Inspector, uploads: Uploads, pictures: Pictures) -> APIRouter:
    routes, kept, keeping = APIRouter(tags=["review"]), dict[str, bytes](), threading.Lock()

    def keep(content: bytes) -> str:
        with keeping:
            while kept and (len(kept) >= MOST_KEPT or sum(map(len, kept.values())) > KEPT_BYTES):
                del kept[next(iter(kept))]
            kept[key := secrets.token_hex(16)] = content
        return key

    @routes.post("/v1/try", openapi_extra=IMAGE_REQUEST, responses=IMAGE_PROBLEMS)
    async def try_image(request: Request) -> Trial:
        """A result with its overlay. It is not logged."""

        def work(upload: Upload) -> Trial:
            live = inspector.model(*upload.models, view=upload.capture.tags.view)
            made = inspector.judge(upload.capture, live, upload.mode)
            if not (stored := made.image):
                raise HTTPException(422, made.result.error)
            picture = heatmaps.overlay(decode(stored.content), stored.heatmap, stored.roi)
            encoded = base64.b64encode(heatmaps.encode(picture)).decode()
            return {
                **made.result.to_dict(),
                "overlay": f"data:image/jpeg;base64,{encoded}",
                "model": made.model,
                "provisional": made.provisional,
                "key": keep(stored.content),
                "heat": heat_of(stored.heatmap, stored.roi),
            }

        return await uploads.run(request, work)

    @routes.get("/v1/try/{key}/picture", **PICTURE_ROUTE)
    def tried_picture(key: str, look: LookQuery) -> Response:
        if (content := kept.get(key)) is None:
            raise HTTPException(404, "that image is no longer held. Try it again.")
        return pictures.respond(key, lambda: decode(content), look)

    return routes
