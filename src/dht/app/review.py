"""The review page, and the routes that it calls."""

import base64
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response

from dht.app.pages import Screen, page_routes
from dht.app.pictures import PICTURE_ROUTE, LookQuery, Pictures
from dht.app.schemas import IMAGE_PROBLEMS, IMAGE_REQUEST, NewAnswer, SavedAnswer, Trial, problems
from dht.app.uploads import Upload, Uploads
from dht.data.decode import decode
from dht.line.inspector import Inspector
from dht.line.labels import resolve
from dht.line.summary import Summary, summary
from dht.runtime import heatmaps
from dht.store.records import Answer, Inspection, InspectionRecord

LINE_SCREENS = [Screen("try", "Try", "scan-search", "Line", "line/try.js")]
Number = Annotated[int, Path(ge=0, le=2**53)]
NO_IMAGE = "no image is stored for that inspection."


def review_routes(inspector: Inspector, uploads: Uploads) -> APIRouter:
    routes, log = APIRouter(tags=["review"]), inspector.log

    pictures = Pictures()
    routes.include_router(page_routes(lambda: LINE_SCREENS))

    @routes.get("/v1/parts/{number}/picture", **PICTURE_ROUTE)
    def picture(number: Number, look: LookQuery) -> Response:
        if not (stored := log.images.get(number)):
            raise HTTPException(404, NO_IMAGE)
        return pictures.respond(number, lambda: decode(stored.content), look)

    def find(number: int, key: str | None) -> Inspection:
        if not (inspection := log.inspections.get(number)):
            raise HTTPException(404, "the log has no such inspection.")
        if key not in (None, inspection.key):
            raise HTTPException(409, "that part is from another log than the one now in use.")
        return inspection

    @routes.get("/v1/summary", responses=problems(503))
    def line_summary() -> Summary:
        """The last results, their yield, and alerts."""
        return summary(inspector, inspector.model())

    @routes.get("/v1/queue", responses=problems(422, 503))
    def queue(
        after: Annotated[int, Query(ge=0, le=2**53)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 50,
    ) -> list[InspectionRecord]:
        """What awaits review, oldest first."""
        return [each.to_dict() for each in log.inspections.awaiting(after, limit)]

    @routes.get(
        "/v1/inspections/{number}/image",
        response_class=Response,
        responses={200: {"content": {"image/png": {}}}} | problems(404, 409, 422, 503),
    )
    def image(number: Number, heatmap: bool = True, key: str | None = None) -> Response:
        if not (stored := log.images.get(find(number, key).id)):
            raise HTTPException(404, NO_IMAGE)
        pixels = decode(stored.content)
        if heatmap:
            picture = heatmaps.overlay(pixels, stored.heatmap, stored.roi)
        else:
            picture = heatmaps.viewable(pixels)
        return Response(heatmaps.encode(picture, ".png"), media_type="image/png")

    @routes.put("/v1/inspections/{number}/label", responses=problems(400, 404, 409, 422, 503))
    def label(number: Number, answer: NewAnswer) -> SavedAnswer:
        """Confirm or correct a label. Earlier answers are kept."""
        inspection, name = find(number, answer.key), answer.label
        if name is not None:
            name = resolve(name, inspector.model().model.manifest, log.answers.labels())
            if not name:
                raise HTTPException(400, "the label is blank.")
        if not (answers := log.answers.add(inspection.id, name, answer.operator)):
            raise HTTPException(404, NO_IMAGE)
        return SavedAnswer(label=name, replaced=answers[-2] if answers[:-1] else None)

    @routes.get("/v1/inspections/{number}/answers", responses=problems(404, 422, 503))
    def answers(number: Number) -> list[Answer]:
        """Every answer that it has had, oldest first."""
        return log.answers.of(find(number, None).id)

    @routes.post("/v1/try", openapi_extra=IMAGE_REQUEST, responses=IMAGE_PROBLEMS)
    async def try_image(request: Request) -> Trial:
        """A result with its overlay. It is not logged."""

        def work(upload: Upload) -> Trial:
            made = inspector.judge(upload.capture, inspector.model(*upload.models), upload.mode)
            if not (stored := made.image):
                raise HTTPException(422, made.result.error)
            picture = heatmaps.overlay(decode(stored.content), stored.heatmap, stored.roi)
            encoded = base64.b64encode(heatmaps.encode(picture)).decode()
            return {
                **made.result.to_dict(),
                "overlay": f"data:image/jpeg;base64,{encoded}",
                "model": made.model,
                "provisional": made.provisional,
            }

        return await uploads.run(request, work)

    return routes
