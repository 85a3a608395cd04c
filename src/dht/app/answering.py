"""The review queue, and operators' answers."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Response
from pydantic import BaseModel, BeforeValidator, Field

from dht.app.details import NO_IMAGE, Details, Vocabulary, details_of, with_key
from dht.app.schemas import ONE_LINE, problems
from dht.data.decode import decode
from dht.line.inspector import Inspector
from dht.runtime import heatmaps
from dht.store.answers import standing
from dht.store.records import Answer, Inspection, InspectionRecord, Outline

RECENT = 30  # answers of one operator that the page lists
Number = Annotated[int, Path(ge=0, le=2**53)]
Page = Annotated[str, Path(max_length=64, description="A name that the caller gives itself.")]
Name = Annotated[str, Field(min_length=1, max_length=100, pattern=ONE_LINE)]
Count = Annotated[  # JSON has one kind of number, so 2.0 is 2; but true and "2" are not
    int,
    Field(strict=True, ge=0, le=2**53),
    BeforeValidator(lambda v: int(v) if isinstance(v, float) and v.is_integer() else v),
]
Coordinate = Annotated[float, Field(strict=True, ge=0, le=10**9)]
Point = Annotated[list[Coordinate], Field(min_length=2, max_length=2)]


class DrawnBox(BaseModel):
    kind: Literal["box"]
    points: list[Point] = Field(min_length=2, max_length=2)


class DrawnPolygon(BaseModel):
    kind: Literal["polygon"]
    points: list[Point] = Field(min_length=3, max_length=5000)


class NewAnswer(BaseModel):
    label: Name | None = Field(
        description="A known class or a new one. Null leaves the queue without a label."
    )
    operator: Name | None = Field(None, description="Who answers.")
    key: str | None = Field(
        None, description="The inspection's key. With it, the answer cannot land in another log."
    )
    seen: Count | None = Field(
        None,
        description="How many of its answers the operator saw. With it, no other is undone unseen.",
    )
    outlines: list[DrawnBox | DrawnPolygon] = Field([], max_length=200)


class SavedAnswer(BaseModel):
    label: str | None = Field(description="As it was saved, in the model's spelling.")
    replaced: Answer | None = Field(description="The answer before this one, which is kept too.")
    conflict: Answer | None = Field(
        default=None, description="Only if another's answer stands instead. This one is kept too."
    )


class Wish(BaseModel):
    operator: Name | None = None
    product: str | None = Field(None, max_length=1000)
    later: list[Count] = Field([], max_length=500, description="IDs that are to come last.")


class Hold(BaseModel):
    operator: Name | None = None
    key: str = Field(max_length=64)


@dataclass(frozen=True)
class Turn:
    part: Details | None
    ahead: list[str]  # the keys of those that will probably follow
    awaiting: int  # including those on other screens


@dataclass(frozen=True)
class Held:
    other: str | None  # who has the part on screen instead; empty if they gave no name


@dataclass(frozen=True)
class Answered:
    id: int
    key: str
    part: str | None
    own: Answer
    standing: Answer | None


def answering_routes(inspector: Inspector) -> APIRouter:
    routes, log = APIRouter(tags=["review"], responses=problems(422, 503)), inspector.log

    def find(number: int, key: str | None) -> Inspection:
        inspection = log.inspections.get(number)
        if inspection and key not in (None, inspection.key):
            raise HTTPException(409, "that part is from another log than the one now in use.")
        if not inspection:
            raise HTTPException(404, "the log that is now in use has no such part.")
        return inspection

    @routes.get("/v1/queue")
    def queue(
        after: Annotated[int, Query(ge=0, le=2**53)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 50,
    ) -> list[InspectionRecord]:
        """What awaits review, oldest first."""
        return [each.to_dict() for each in log.inspections.awaiting(after, limit)]

    @routes.post("/v1/claims/{page}/next", responses=problems(400, 404))
    def take(page: Page, wish: Wish) -> Turn:
        """Claims the next part that nobody else has, for 30 seconds, and gives up the last."""
        if not (awaiting := log.inspections.count_awaiting(wish.product)):
            return Turn(None, [], 0)  # so that an idle page writes nothing
        numbers = log.queue.take(page, wish.operator, wish.product, wish.later)
        taken = log.inspections.several(numbers)
        part = details_of(inspector, taken[0]) if taken else None
        return Turn(part, [each.key for each in taken[1:]], awaiting)

    @routes.put("/v1/claims/{page}/part", responses=problems(400, 404))
    def hold(page: Page, hold: Hold) -> Held:
        """Claims one part, or renews the claim."""
        return Held(log.queue.hold(page, hold.operator, with_key(log, hold.key).id))

    @routes.delete("/v1/claims/{page}", status_code=204, responses=problems(404))
    def release(page: Page) -> None:
        log.queue.release(page)

    @routes.get(
        "/v1/inspections/{number}/image",
        response_class=Response,
        responses={200: {"content": {"image/png": {}}}} | problems(404, 409),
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

    @routes.put(
        "/v1/inspections/{number}/label",
        response_model_exclude_unset=True,
        responses=problems(400, 404, 409),
    )
    def label(number: Number, answer: NewAnswer) -> SavedAnswer:
        """Confirm or correct a label. Earlier answers are kept."""
        inspection, name = find(number, answer.key), answer.label
        vocabulary = Vocabulary(inspector, inspection)
        if name is not None and not (name := vocabulary.spelling(name)):
            raise HTTPException(400, "the label is blank.")
        outlines = [Outline(kind=each.kind, points=each.points) for each in answer.outlines]
        if name in (None, vocabulary.good):
            outlines = []
        with log.db.transaction(sync=True):
            if not (given := log.answers.add(number, name, answer.operator, outlines, answer.seen)):
                raise HTTPException(404, NO_IMAGE)
            vocabulary.order(*filter(None, [name]))
        *before, own = given
        saved = SavedAnswer(label=name, replaced=standing(before) if own.counts else None)
        if answer.seen is not None and (last := standing(log.answers.of(number))) != own:
            saved.conflict = last
        return saved

    @routes.get("/v1/inspections/{number}/answers", responses=problems(404))
    def answers(number: Number) -> list[Answer]:
        """Every answer that it has had, oldest first."""
        return log.answers.of(find(number, None).id)

    @routes.get("/v1/answers")
    def recent(operator: Annotated[str, Query(max_length=100)]) -> list[Answered]:
        """The parts that an operator answered last, each with the answer that stands now."""
        answered = []
        for each in log.inspections.several(log.answers.last_by(operator, RECENT)):
            answers = log.answers.of(each.id)
            own = [answer for answer in answers if answer.operator == operator][-1]
            answered.append(Answered(each.id, each.key, each.tags.part, own, standing(answers)))
        return answered

    return routes
