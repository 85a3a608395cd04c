"""The Label screen's routes."""

from typing import Annotated, Literal, Self

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, Field, model_validator

from dht.app.pictures import PICTURE_ROUTE, Heat, LookQuery, Pictures, heat_of
from dht.app.workbench.browsing import View
from dht.app.workbench.jobs import Progress
from dht.app.workbench.journal import Step
from dht.app.workbench.likeness import WAITING
from dht.app.workbench.routes.fields import Count, Name, Number, Signed
from dht.app.workbench.tiles import Tile, answered_file, tile_of
from dht.app.workbench.workbench import Workbench
from dht.core.errors import ImageError
from dht.core.geometry import Box, Polygon
from dht.core.regions import Region
from dht.core.result import Decision
from dht.core.sample import Annotation
from dht.core.tolerances import Coordinate
from dht.data.decode import decode
from dht.data.readers.app_labels import as_outlines
from dht.store.files import Stamp
from dht.store.records import legible

MOST_AT_ONCE = 5000  # images in one request


class Class(BaseModel):
    name: str
    place: int  # from 1. The first nine have it as their key
    images: int
    is_good: bool


class Overview(BaseModel):
    folder: str
    images: int
    unlabelled: int
    waiting: int  # unlabelled images that are in no group yet
    aspect: float  # the usual image's width over its height
    classes: list[Class]
    folder_names: list[str]  # that may be classes
    notes: list[str]
    undo: Step | None
    redo: Step | None
    grouping: Progress | None
    good_part: Tile | None
    model: int | None  # the newest, which proposes regions


class ShownGroup(BaseModel):
    key: str
    title: str
    count: int
    suggestion: str | None
    images: list[Tile]


class Labelling(Signed):
    images: list[str] = Field(min_length=1, max_length=MOST_AT_ONCE)
    label: Name | None


class Shape(BaseModel):
    kind: Literal["box", "polygon"]
    label: Name
    points: list[tuple[Coordinate, Coordinate]] = Field(min_length=2, max_length=20_000)

    @model_validator(mode="after")
    def _has_an_area(self) -> Self:
        if (len(self.points) == 2) != (self.kind == "box"):
            raise ValueError("a box has two corners, and a polygon three or more")
        if not Polygon(tuple(self.points)).bounds.area:
            raise ValueError("the shape has no area")
        return self

    @classmethod
    def of(cls, annotation: Annotation) -> Shape:
        shape, label = annotation.shape, annotation.label
        if isinstance(shape, Box):
            corners = [(shape.x0, shape.y0), (shape.x1, shape.y1)]
            return cls.model_construct(kind="box", label=label, points=corners)
        assert isinstance(shape, Polygon)
        return cls.model_construct(kind="polygon", label=label, points=list(shape.points))

    def annotation(self) -> Annotation:
        outline = Polygon(tuple(self.points))
        return Annotation(self.label, outline.bounds if self.kind == "box" else outline)


class Drawing(Signed):
    shapes: list[Shape] = Field(max_length=2000)


class Detail(BaseModel):
    image: Tile
    shapes: list[Shape]
    by: str | None
    time: str | None


class Proposal(BaseModel):
    """What a model makes of an image. None of it is saved."""

    label: str | None
    decision: Decision
    reason: str
    regions: list[Region]
    heat: Heat | None


class Renaming(Signed):
    old: str
    new: Name


class Unused(BaseModel):
    name: str


class Turn(BaseModel):
    step: Count


def label_routes(bench: Workbench) -> APIRouter:
    routes, labels, pictures = APIRouter(), bench.labels, Pictures()

    @routes.get("/labels")
    def overview() -> Overview:
        browser = bench.browser()
        state, good = browser.state, browser.typical_good()
        is_open, images = state.codes < 0, state.images
        return Overview(
            folder=legible(str(bench.root)),
            images=len(state.codes),
            unlabelled=int(is_open.sum()),
            waiting=int((browser.likeness.groups[is_open] == WAITING).sum()),
            aspect=browser.likeness.aspect,
            classes=[
                Class(name=name, place=place, images=state.counts[name], is_good=name == state.good)
                for name, place in state.places.items()
            ],
            folder_names=sorted({*images.folder_names[is_open].tolist()} - {None}),
            notes=list(map(legible, images.notes)),
            undo=state.undo,
            redo=state.redo,
            grouping=bench.progress("likeness"),
            good_part=None if good is None else tile_of(state, good),
            model=next((version.number for version in bench.versions.all()), None),
        )

    @routes.get("/groups")
    def groups(
        view: View = "likeness",
        search: Annotated[str, Query(max_length=200)] = "",
        each: Annotated[int, Query(ge=1, le=MOST_AT_ONCE, description="Images of a group.")] = 24,
        key: Annotated[str | None, Query(description="Only this group.")] = None,
    ) -> list[ShownGroup]:
        browser = bench.browser()
        found = [group for group in browser.groups(view, search) if key in (None, group.key)]
        each = min(each, max(1, MOST_AT_ONCE // max(1, len(found))))
        return [
            ShownGroup(
                key=group.key,
                title=group.title,
                count=len(group.rows),
                suggestion=group.suggestion,
                images=[
                    tile_of(browser.state, row, browser.suggestion(row))
                    for row in group.rows[:each].tolist()
                ],
            )
            for group in found
        ]

    @routes.post("/labels")
    def label(asked: Labelling) -> Overview:
        """Gives the images one label, or with null takes theirs away. It is on disk at return."""
        labels.label(asked.images, asked.label, asked.by)
        return overview()

    @routes.post("/labels/from-folders")
    def take_folder_names(asked: Signed) -> Overview:
        labels.take_folder_names(asked.by)
        return overview()

    @routes.post("/labels/rename")
    def rename(asked: Renaming) -> Overview:
        labels.rename(asked.old, asked.new, asked.by)
        return overview()

    @routes.post("/labels/forget")
    def forget(asked: Unused) -> Overview:
        labels.forget(asked.name)
        return overview()

    @routes.post("/labels/undo")
    def undo(asked: Turn) -> Overview:
        labels.turn(asked.step, undone=False)
        return overview()

    @routes.post("/labels/redo")
    def redo(asked: Turn) -> Overview:
        labels.turn(asked.step, undone=True)
        return overview()

    @routes.post("/rescan")
    def rescan() -> Overview:
        """Looks for images that were added or removed."""
        labels.rescan()
        bench.group_images()
        return overview()

    @routes.get("/images/{id}")
    def detail(id: str) -> Detail:
        browser = bench.browser()
        state = browser.state
        marks = state.annotations(row := state.images.row(id))
        outlines = as_outlines(marks, state.images.size(row)) if marks else ()
        entry = state.entries.get(state.images.names[row])
        said = entry.cells if entry else {}
        return Detail(
            image=tile_of(state, row, browser.suggestion(row)),
            shapes=list(map(Shape.of, outlines)),
            by=said.get("by"),
            time=said.get("time"),
        )

    @routes.put("/images/{id}/shapes")
    def draw(id: str, asked: Drawing) -> Detail:
        labels.draw(id, [shape.annotation() for shape in asked.shapes], asked.by)
        return detail(id)

    @routes.get("/images/{id}/picture", **PICTURE_ROUTE)
    def picture(id: str, look: LookQuery) -> Response:
        images = labels.images
        path, name = images.path(row := images.row(id)), images.names[row]
        return pictures.respond((path, Stamp.of(path)), lambda: decode(path, name), look)

    @routes.get("/answered/{digest}/{number}/picture", **PICTURE_ROUTE)
    def answered_picture(
        digest: Annotated[str, Path(pattern="^[0-9a-f]{20}$")], number: Number, look: LookQuery
    ) -> Response:
        """Of an image that a training took from the line's log."""
        path = answered_file(digest, number)
        return pictures.respond(path, lambda: decode(path, f"inspection {number}"), look)

    @routes.get("/images/{id}/proposal")
    def proposal(id: str, model: Annotated[int, Query(ge=0, le=10**9)]) -> Proposal:
        images, loaded = labels.images, bench.versions.model(model)
        result = loaded.predict_one(images.path(row := images.row(id)), images.names[row])
        if result.error:
            raise ImageError(result.error)
        roi = loaded.manifest.preprocessing.region
        return Proposal(
            label=result.label,
            decision=result.decision,
            reason=result.reason,
            regions=result.regions,
            heat=None if result.heatmap is None else heat_of(result.heatmap, roi),
        )

    return routes
