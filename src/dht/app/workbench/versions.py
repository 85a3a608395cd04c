"""The folder's models, by number. None is ever changed: other limits make another model."""

import secrets
import shutil
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from dht.app.workbench.errors import NotFoundError
from dht.app.workbench.held_out import HeldOutScores
from dht.core import storage
from dht.core.errors import DHTError
from dht.core.metrics import Rate, Verdict
from dht.evaluation import wording
from dht.evaluation.evaluation import Evaluation
from dht.runtime import engines
from dht.runtime.manifest import now
from dht.runtime.model import Model, load

HOME = ".dht"  # in the chosen folder; hidden, so that no search for images goes into it
MODEL, RECORD, SCORES = "model.dht", "record.json", "scores.json"
Origin = Literal["trained", "adjusted", "imported"]


class Figures(BaseModel):
    """What a model's decisions would mean on the line."""

    scope: str
    images: int
    escapes: Rate | None
    overkill: Rate | None
    reviewed: int  # images
    good_passed: float | None
    accuracy: float | None  # None for a model of good parts alone

    @classmethod
    def of(cls, evaluation: Evaluation) -> Figures:
        figures, names = evaluation.metrics, wording.names_defects(evaluation.model.manifest)
        return cls(
            scope=evaluation.scope,
            images=wording.judged(figures),
            escapes=figures.get("escapes"),
            overkill=figures.get("overkill"),
            reviewed=figures["decisions"]["review"],
            good_passed=figures.get("good_passed"),
            accuracy=figures["accuracy"] if names else None,
        )


class Version(BaseModel):
    number: int = 0  # the name of its folder
    hash: str
    time: str
    by: str
    origin: Origin
    parent: int | None  # the model whose limits were changed
    classes: list[str]
    images: int  # that it was trained on
    has_images: bool  # whether its held-out images are known
    verdict: Verdict
    figures: Figures


class Versions:
    """Jobs add to the same folder from their own processes."""

    def __init__(
        self, root: Path, engine: engines.Name = "auto", device: engines.Device = "auto"
    ) -> None:
        self.root, self.folder, self._choice = root, root / HOME / "models", (engine, device)
        self.model = lru_cache(4)(self._model)
        self.scores = lru_cache(4)(self._scores)
        self.sides = lru_cache(2)(lambda number: self.scores(number).sides(self.model(number)))

    def file(self, number: int, name: str = MODEL) -> Path:
        path = self.folder / str(number) / name
        if not (path.resolve().is_relative_to(self.root) and path.is_file()):
            raise NotFoundError(f"there is no model {number}, or {name} is missing from it.")
        return path

    def get(self, number: int) -> Version:
        try:
            version = Version.model_validate_json(self.file(number, RECORD).read_bytes())
        except ValidationError as error:
            raise NotFoundError(f"the record of model {number} is damaged.") from error
        return version.model_copy(update={"number": number})

    def _numbers(self) -> list[int]:
        names = (path.name for path in self.folder.glob("*/"))
        return sorted((int(n) for n in names if n.isascii() and n.isdigit()), reverse=True)

    def all(self) -> list[Version]:
        """The newest first. One that is damaged is left out."""
        found = []
        for number in self._numbers():
            with suppress(NotFoundError):
                found.append(self.get(number))
        return found

    def _model(self, number: int) -> Model:
        return load(self.file(number), *self._choice)

    def _scores(self, number: int) -> HeldOutScores:
        try:
            stored = HeldOutScores.model_validate_json(self.file(number, SCORES).read_bytes())
        except ValidationError as error:
            raise DHTError(f"the scores of model {number} are damaged. Train again.") from error
        return stored.moved_to(self.root)

    def add(
        self,
        model: Model,
        scores: HeldOutScores,
        by: str,
        origin: Origin,
        parent: int | None = None,
    ) -> Version:
        """It appears whole or not at all."""
        evaluation = scores.decisive(model)
        version = Version(
            hash=model.hash,
            time=now(),
            by=by,
            origin=origin,
            parent=parent,
            classes=model.classes,
            images=model.manifest.settings.data.images,
            has_images=scores.root is not None,
            verdict=scores.verdict(evaluation),
            figures=Figures.of(evaluation),
        )
        draft = self.folder / f".{secrets.token_hex(8)}"
        try:
            model.save(draft / MODEL)
            storage.write(draft / SCORES, scores.model_dump_json().encode())
            storage.write(draft / RECORD, version.model_dump_json(indent=1).encode())
            with FileLock(self.folder / ".lock"):
                version.number = max(self._numbers(), default=0) + 1
                draft.rename(self.folder / str(version.number))
            storage.sync_folder(self.folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return version

    def adopt(self, model: Model, by: str = "") -> Version:
        """A model from elsewhere, unless it is one of these already."""
        known = next((each for each in self.all() if each.hash == model.hash), None)
        return known or self.add(model, HeldOutScores.of_file(model), by, "imported")
