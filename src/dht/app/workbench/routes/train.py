"""The Train screen's routes, and those of any job."""

import re
from pathlib import Path
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from dht.app.workbench.errors import BadInputError, ConflictError
from dht.app.workbench.jobs import Progress, Task
from dht.app.workbench.routes.fields import Name, Number, Signed
from dht.app.workbench.tiles import Tile, tile_at
from dht.app.workbench.workbench import NO_TORCH, Workbench, has_torch
from dht.core.errors import DHTError
from dht.core.options import Options
from dht.core.statistics import parts_to_resolve, parts_to_show
from dht.data.readers.sheets import IMAGE_NAME
from dht.evaluation import checks
from dht.runtime.manifest import Limits
from dht.store.records import legible

SETS = 200  # of one finding
FILE = re.compile(
    rf".*?{IMAGE_NAME.pattern.removeprefix('(?i)')}(?= )", re.IGNORECASE
)  # as a message begins


class Settings(BaseModel):
    """Those of `dht train` that the screen offers."""

    effort: Literal["fast", "balanced", "best"] = "fast"
    good: Name | None = None
    test_fraction: float | None = None
    mm_per_px: float | None = None
    min_defect_px: float | None = None


class Order(Signed, Settings):
    use_answers: bool = True  # that operators gave on the line


class Readiness(BaseModel):
    refusal: str | None  # why nothing can be trained here
    answers: int
    settings: Settings  # of the model that a new one would follow
    limits_of: int | None  # that model, whose limits are carried over
    needed_of_each: int
    needed_good: int
    needed_in_all: int
    job: Progress | None


class Check(BaseModel):
    kind: str
    message: str
    count: int
    sets: list[list[Tile]]  # images that belong together


class Checks(BaseModel):
    findings: list[Check]
    notes: list[str]
    advice: list[str]


def train_routes(bench: Workbench) -> APIRouter:
    routes, log, versions = APIRouter(), bench.inspector.log, bench.versions

    def forerunner() -> int | None:
        bench.line.live()
        return next((version.number for version in versions.all()), None)

    @routes.get("/training")
    def readiness() -> Readiness:
        number = forerunner()
        manifest = versions.model(number).manifest if number else None
        limits = manifest.thresholds[-1].limits if manifest else Limits()
        return Readiness(
            refusal=None if has_torch() else NO_TORCH,
            answers=log.inspections.count_corrected(),
            settings=Settings(**manifest.settings.options.model_dump()) if manifest else Settings(),
            limits_of=number,
            needed_of_each=parts_to_resolve(limits.max_escape),
            needed_good=parts_to_resolve(limits.max_overkill),
            needed_in_all=parts_to_show(limits.max_escape),
            job=bench.progress("train"),
        )

    @routes.post("/training")
    def train(order: Order) -> Progress:
        """Starts a job, which goes on whether or not anybody is looking."""
        if not has_torch():
            raise ConflictError(NO_TORCH)
        uses_answers = order.use_answers and log.inspections.count_corrected()
        if not (uses_answers or any(bench.labels.state.counts.values())):
            raise ConflictError("no image is labelled yet. Label some first.")
        bench.line.live()  # so that the line's own model is among those whose limits are kept
        chosen = order.model_dump(include={*Settings.model_fields})
        try:
            options = Options.of(**chosen)
        except DHTError as error:
            raise BadInputError(str(error)) from error
        options = bench.with_answers(options) if uses_answers else options
        task = Task(kind="train", root=bench.root, options=options, by=order.by)
        return bench.start(task).progress()

    @routes.delete("/jobs/{kind}", status_code=204)
    def cancel(kind: Literal["train", "compare"]) -> None:
        if job := bench.jobs.get(kind):
            job.cancel()

    @routes.get("/models/{number}/checks")
    def checks_of(number: Number) -> Checks:
        """What training found in the images."""
        model, held, state = versions.model(number), versions.scores(number), bench.labels.state

        def tiles(files: list[str], suggestion: str | None = None) -> list[Tile]:
            found = filter(None, (tile_at(state, Path(file)) for file in files))
            return [tile.model_copy(update={"suggestion": suggestion}) for tile in found]

        def check(kind: str, message: str, sets: list[list[str]]) -> Check:
            shown = list(filter(None, map(tiles, sets[:SETS]))) if held.root else []
            return Check(kind=kind, message=legible(message), count=len(sets), sets=shown)

        broken = [each.message for each in held.findings if each.kind == "broken"]
        found = [check(f.kind, f.message, f.files) for f in held.findings if f.kind != "broken"]
        if broken:
            names = [[named[0]] for said in broken if (named := FILE.match(said))]
            said = f"Files that could not be read: {len(broken):,}. {broken[0]}"
            found.insert(0, check("broken", said, names))
        measured = model.manifest.checks
        if suspects := [[each.image] for each in measured.suspects]:
            found.append(check("suspect", checks.suspects(measured), suspects))
        if wrong := held.root and versions.sides(number)[0].suspects():
            said = f"Labels that may be wrong, the likeliest first: {len(wrong):,}."
            sets = filter(None, (tiles([w["image"]], w["suggested"]) for w in wrong[:SETS]))
            found.append(Check(kind="label", message=said, count=len(wrong), sets=list(sets)))
        without_suspects = measured.model_copy(update={"suspects": []})
        notes = checks.summary(model.manifest.model_copy(update={"checks": without_suspects}))
        return Checks(findings=found, notes=notes, advice=measured.advice)

    return routes
