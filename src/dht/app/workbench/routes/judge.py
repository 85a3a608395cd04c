"""The Judge screen's routes."""

import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, ValidationError

from dht.app.workbench import comparing
from dht.app.workbench.comparing import Compared
from dht.app.workbench.errors import BadInputError, ConflictError, NotFoundError
from dht.app.workbench.jobs import Progress, Task
from dht.app.workbench.judging import SHOWN, Judgement, judgement, with_limits
from dht.app.workbench.routes.fields import Count, Number, Signed
from dht.app.workbench.tiles import answered_folder, tile_at
from dht.app.workbench.versions import Version
from dht.app.workbench.workbench import Workbench
from dht.core.errors import DHTError
from dht.core.options import Options
from dht.core.tolerances import Tolerance, Tolerances
from dht.evaluation.evaluation import decisive
from dht.evaluation.html import write_report
from dht.runtime.manifest import Limits
from dht.runtime.thresholds import checked_tolerances


class Adjustable(BaseModel):
    limits: Limits
    good: str | None
    classes: list[str]  # of defects that it was taught
    labels: list[str]  # that a region can have
    unit: Literal["mm", "px"]
    no_tolerances: str | None  # why it takes none
    has_test: bool


class Trial(BaseModel):
    limits: Limits | None = None  # by default the saved ones
    side: Literal["validation", "test"] | None = None  # by default the one that the verdict is on
    shown: Annotated[int, Field(ge=0, le=5000)] = SHOWN


class Adjustment(Signed):
    limits: Limits


class Pair(Signed):
    old: Count


class Comparing(BaseModel):
    job: Progress | None
    result: Compared | None


def judge_routes(bench: Workbench) -> APIRouter:
    routes, versions = APIRouter(prefix="/models/{number}"), bench.versions

    @routes.get("/limits")
    def limits(number: Number) -> Adjustable:
        model, refusal = versions.model(number), None
        manifest = model.manifest
        labels = [name for name in manifest.labels if name != model.good]
        try:
            some = dict.fromkeys(labels, Tolerance(max_count=0))
            checked_tolerances(Tolerances(classes=some), manifest)
        except DHTError as error:
            refusal = str(error)
        saved = manifest.thresholds[-1].limits
        in_force = saved.tolerances.unit if saved.tolerances else None
        return Adjustable(
            limits=saved,
            good=model.good,
            classes=[name for name in model.classes if name != model.good],
            labels=labels,
            unit=in_force or ("mm" if manifest.mm_per_px else "px"),
            no_tolerances=refusal,
            has_test=versions.scores(number).test is not None,
        )

    @routes.post("/trial")
    def try_limits(number: Number, trial: Trial) -> Judgement:
        """What other limits would do to the held-out images. Nothing is saved."""
        held, model, saved = versions.scores(number), versions.model(number), versions.sides(number)
        other = with_limits(model, trial.limits) if trial.limits else model
        tried = saved if other is model else held.sides(other)
        judged = decisive(*tried, held.findings)
        is_test = trial.side == "test" if trial.side else judged.scope != tried[0].scope
        before, after = (test if is_test and test else first for first, test in (saved, tried))
        after = judged if judged.scope == after.scope else after
        tile = partial(tile_at, bench.labels.state)
        return judgement(before, after, held.verdict(judged), tile, trial.shown)

    @routes.post("/adjusted")
    def adjust(number: Number, asked: Adjustment) -> Version:
        """Saves the same network under other limits, as a new model."""
        model = versions.model(number)
        if (adjusted := with_limits(model, asked.limits)) is model:
            raise BadInputError(f"model {number} has these limits already.")
        return versions.add(adjusted, versions.scores(number), asked.by, "adjusted", number)

    @routes.post("/comparisons")
    def compare(number: Number, pair: Pair) -> Progress:
        if versions.get(pair.old) == versions.get(number):
            raise BadInputError("choose two different models.")
        options = bench.with_answers(Options.of())
        models = [pair.old, number]
        task = Task(kind="compare", root=bench.root, options=options, models=models, by=pair.by)
        return bench.start(task).progress()

    @routes.get("/comparisons/{old}")
    def comparison(number: Number, old: Number) -> Comparing:
        job, result = bench.jobs.get("compare"), None
        progress = job.progress() if job and job.task.models == [old, number] else None
        with suppress(NotFoundError, ValidationError):
            stored = versions.file(number, comparing.file_name(old)).read_bytes()
            result = Compared.model_validate_json(stored)
        return Comparing(job=progress, result=result)

    @routes.get("/report", response_class=Response, responses={200: {"content": {"text/html": {}}}})
    def report(number: Number) -> Response:
        """The report that `dht train` writes, under this model's limits."""
        model, held = versions.model(number), versions.scores(number)
        if held.root is None:
            raise ConflictError(f"model {number} was trained elsewhere, and so was its report.")
        validation, test = versions.sides(number)
        files = [sample.path for sample in [*validation.samples, *(test.samples if test else ())]]
        files += [Path(file) for each in held.findings for files in each.files for file in files]
        files += [Path(each.image) for each in model.manifest.checks.suspects]
        for real in (file.resolve() for file in files if file.exists()):
            if not (real.is_relative_to(bench.root) or real.is_relative_to(answered_folder())):
                raise ConflictError(f"an image of model {number} is now outside the folder.")
        shown = decisive(validation, test, held.findings)
        beside = test and (test.given(held.findings) if shown.leaked else validation)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "report.html")
            write_report(path, f"Model {number}", shown, held.findings, beside=beside)
            headers = {"Content-Disposition": f'attachment; filename="model-{number}.html"'}
            return Response(path.read_bytes(), headers=headers, media_type="text/html")

    return routes
