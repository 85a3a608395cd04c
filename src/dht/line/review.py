"""The review page, and the routes that it calls."""

import base64
import pathlib
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from fastapi.responses import FileResponse

from dht.core.geometry import Roi
from dht.data.decode import decode
from dht.data.names import match
from dht.line import summary
from dht.line.intake import Intake
from dht.line.schemas import IMAGE_BODY, Correction, problems
from dht.line.slot import Slot
from dht.runtime import heatmaps
from dht.runtime.engines import Mode
from dht.store.log import Log

PAGE = pathlib.Path(__file__).with_name("page")
Number = Annotated[int, Path(ge=0, le=2**53)]
NO_IMAGE = "no image is stored for that inspection."


def review_routes(slot: Slot, log: Log, intake: Intake) -> APIRouter:
    routes = APIRouter(tags=["review"])

    @routes.get("/", include_in_schema=False)
    def page() -> FileResponse:
        return FileResponse(PAGE / "review.html")

    @routes.get("/v1/summary")
    def line_summary() -> dict[str, Any]:
        """The last results, their yield, and alerts."""
        figures = summary.summary(log, slot.model)
        if slot.refusal:
            figures["alerts"].append(f"The new model was refused: {slot.refusal}")
        return figures

    @routes.get("/v1/queue", responses=problems(422))
    def queue(
        after: Annotated[int, Query(ge=0, le=2**53)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 50,
    ) -> list[dict[str, Any]]:
        """What awaits review, oldest first."""
        return summary.queue(log, after, limit)

    @routes.get(
        "/v1/inspections/{number}/image",
        response_class=Response,
        responses={200: {"content": {"image/png": {}}}} | problems(404, 422),
    )
    def image(number: Number, heatmap: bool = True) -> Response:
        if not (stored := log.image(number)):
            raise HTTPException(404, NO_IMAGE)
        content, heat, region = stored
        pixels, area = decode(content), Roi.model_validate_json(region) if region else None
        picture = heatmaps.overlay(pixels, heat, area) if heatmap else heatmaps.viewable(pixels)
        return Response(heatmaps.encode(picture, ".png"), media_type="image/png")

    @routes.put("/v1/inspections/{number}/label", responses=problems(400, 404, 422))
    def label(number: Number, correction: Correction) -> dict[str, str | None]:
        """Confirm or correct a label. It can be changed again."""
        name = correction.label
        if name is not None:
            name = match(name, summary.summary(log, slot.model)["classes"]) or name.strip() or None
        if not log.correct(number, name):
            raise HTTPException(404, NO_IMAGE)
        return {"label": name}

    @routes.post("/v1/try", openapi_extra=IMAGE_BODY, responses=problems(400, 408, 413, 422, 503))
    async def try_image(request: Request) -> dict[str, Any]:
        """A result with its overlay. It is not logged."""

        def work(content: bytes, name: str | None, _: dict[str, str], mode: Mode) -> dict[str, Any]:
            model, pixels = slot.model, decode(content, name)
            result = model.score(pixels, name, mode)
            if result.heatmap is None:
                raise HTTPException(422, result.error)
            picture = heatmaps.overlay(pixels, result.heatmap, model.manifest.preprocessing.region)
            encoded = base64.b64encode(heatmaps.encode(picture)).decode()
            return {**result.to_dict(), "overlay": f"data:image/jpeg;base64,{encoded}"}

        return await intake.run(request, work)

    return routes
