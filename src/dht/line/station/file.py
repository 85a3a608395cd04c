"""The station file. docs/station.md describes its keys."""

import difflib
import re
import tomllib
from collections.abc import Iterator
from itertools import permutations
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from dht.core.errors import DHTError
from dht.line.cameras.settings import CameraSettings
from dht.line.plc.settings import PlcSettings
from dht.line.settings import File, Folder, KeyMistake, Place, Table
from dht.line.sinks.webhook import is_web_address
from dht.runtime import engines

Number = Annotated[int, Field(ge=1, le=32767)]


def _is_name(name: str) -> str:
    if not re.fullmatch(r"\w([\w .+-]{0,98}[\w+-])?", name):
        raise ValueError("must be a name that a folder could have: letters, digits, - and _.")
    return name


def _is_url(url: str) -> str:
    if not is_web_address(url):
        raise ValueError("must start with http:// or https://, and then name a host.")
    return url


def _as_tables(views: object) -> object:
    if isinstance(views, dict):
        return views
    if not (isinstance(views, list) and all(isinstance(each, str) for each in views)):
        raise ValueError('must be a list of cameras, such as ["top", "side"].')
    if repeated := [name for name in views if views.count(name) > 1]:  # in another's place?
        raise ValueError(f"names '{repeated[0]}' twice. Name each camera once.")
    return {name: {} for name in views}


Name = Annotated[str, AfterValidator(_is_name)]


class ModelSettings(Table):
    model: File | None = None
    golden: Folder | None = None
    shadow: Place | None = None

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        self.only_if(self.model is not None, "a model beside it", "golden", "shadow")
        return self


class ProductSettings(ModelSettings):
    number: Number | None = None
    views: Annotated[dict[Name, ModelSettings], BeforeValidator(_as_tables)] = {}  # noqa: RUF012
    classes: dict[str, Number] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if "views" in self.model_fields_set and not self.views:
            raise KeyMistake("views", "is empty. Name a camera, or remove it.")
        needs_one = not self.views or not all(view.model for view in self.views.values())
        if needs_one and not self.model:
            raise KeyMistake("model", "is missing. Name a .dht file.")
        self.only_if(needs_one, "a view that has no model of its own", "model")
        return self


class FolderSettings(Table):
    path: Folder
    product: str | None = None
    view: str | None = None
    sort: Place | None = None
    wait: float = Field(default=10, ge=0)


class LogSettings(Table):
    path: Place = Field("inspections.sqlite", validate_default=True)  # type: ignore[assignment]
    keep_mb: float = Field(default=1000, ge=0)
    sample: float = Field(default=0.01, ge=0, le=1)


class OutputSettings(Table):
    results: Place | None = None
    webhook: Annotated[str, AfterValidator(_is_url)] | None = None


class WebSettings(Table):
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=8000, ge=0, le=65535)
    queue: int = Field(default=64, ge=1)
    max_mb: float = Field(default=100, gt=0)


class StationFile(Table):
    name: Name = "station"
    lot: str | None = None
    engine: engines.Name = "auto"
    device: engines.Device = "auto"
    products: dict[Name, ProductSettings] = Field(default_factory=dict)
    cameras: dict[Name, CameraSettings] = Field(default_factory=dict)
    folders: list[FolderSettings] = Field(default_factory=list)
    plc: PlcSettings | None = None
    web: WebSettings | None = None
    outputs: OutputSettings = OutputSettings()
    log: LogSettings = Field({}, validate_default=True)  # type: ignore[assignment]

    def views(self) -> dict[str, list[str]]:
        """Each product's. One that names none is seen by every camera."""
        views = {name: list(each.views or self.cameras) for name, each in self.products.items()}
        return {name: names for name, names in views.items() if names}

    def models(self) -> Iterator[tuple[str, str, ModelSettings]]:
        """Each model's name in service, its key, and its settings."""
        for name, product in self.products.items():
            if product.model:
                yield name, f"products.{name}", product
            for view, settings in product.views.items():
                if settings.model:
                    yield f"{name}/{view}", f"products.{name}.views.{view}", settings

    def mistakes(self) -> Iterator[str]:
        """Those that keep it from inspecting. `dht capture` needs only the cameras."""
        if not self.products:
            yield "products is missing. Add a table such as [products.plate]."
        if not (self.cameras or self.folders or self.web):
            yield "cameras is missing, so no image can arrive. Add one, [[folders]] or [web]."
        yield from self._with_a_plc() if self.plc else self._without_a_plc()
        yield from self._of_folders()
        devices: dict[tuple[str, str], str] = {}
        for name, camera in self.cameras.items():
            if camera.producer and not camera.producer.is_file():
                yield f"cameras.{name}.producer names {camera.producer}, which is not a file."
            other = devices.setdefault((camera.driver, str(camera.device)), name)
            if other != name and camera.driver != "folder":
                yield f"cameras.{name}.device is that of cameras.{other} too."
            if self.products and not any(name in views for views in self.views().values()):
                yield f"cameras.{name} is no product's view. Add it to one's views, or remove it."
        written = {"log.path": self.log.path, "outputs.results": self.outputs.results}
        taken = {
            each.model.resolve(): f"{key}.model" for _, key, each in self.models() if each.model
        }
        for key, path in written.items():
            if path and path.is_dir():
                yield f"{key} names a folder. Name a file."
            elif path and (other := taken.setdefault(path.resolve(), key)) != key:
                yield f"{key} would overwrite {other}. Name another file."

    def _with_a_plc(self) -> Iterator[str]:
        numbers: dict[int, str] = {}
        if not self.cameras:
            yield "cameras is missing. A PLC's trigger needs one."
        for name, product in self.products.items():
            if product.number is None:
                yield f"products.{name}.number is missing. The PLC names a product by it."
            elif (other := numbers.setdefault(product.number, name)) != name:
                yield f"products.{name}.number is that of products.{other} too."
            for view in product.views.keys() - self.cameras.keys():
                yield f"products.{name}.views names '{view}', and there is no [cameras.{view}]."

    def _without_a_plc(self) -> Iterator[str]:
        """Each frame is then a part, so nothing says which frames or which product go together."""
        for name, camera in self.cameras.items():
            seen = [views for views in self.views().values() if name in views]
            if camera.trigger == "software":
                yield f'cameras.{name}.trigger is "software", and there is no [plc] to trigger it.'
            elif seen and seen != [[name]]:
                yield f"cameras.{name} must be the only view of one product, or else add [plc]."

    def _of_folders(self) -> Iterator[str]:
        folders = {f"folders[{at}]": each for at, each in enumerate(self.folders, 1)}
        for key, folder in folders.items():
            views = self.views().get(folder.product or "", [])
            if folder.product is not None and folder.product not in self.products:
                yield f"{key}.product is not one of: {', '.join(self.products)}."
            elif folder.view and views[1:] and folder.view not in views:
                yield f"{key}.view is not one of: {', '.join(views)}."
            if folder.sort and folder.path.resolve().is_relative_to(folder.sort.resolve()):
                yield f"{key}.sort is the watched folder, or one above it. Name another."
        for (key, one), (other_key, other) in permutations(folders.items(), 2):
            if one.path.resolve().is_relative_to(other.path.resolve()):
                yield f"{key}.path lies within {other_key}.path."
            if other.sort and one.path.resolve() == other.sort.resolve():
                yield f"{key}.path is {other_key}.sort, whose images have their results."


def refuse(path: Path, mistakes: list[str]) -> None:
    if mistakes:
        raise DHTError(f"{path}: {' Also, '.join(mistakes)}")


def read_station(path: Path, *unused: str) -> StationFile:
    """The `unused` tables are left out, so the files that they name need not exist."""
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))  # Notepad may add the mark
    except UnicodeDecodeError as error:
        raise DHTError(f"{path} is not UTF-8. Save it with that encoding.") from error
    except tomllib.TOMLDecodeError as error:
        hint = " Put a path with backslashes in single quotes." * bool(
            re.search(r"\\|hex", str(error))
        )
        raise DHTError(f"{path} is not TOML: {error}.{hint}") from error
    tables = {key: table for key, table in tables.items() if key not in unused}
    try:
        station = StationFile.model_validate(tables, context=path.parent)
    except ValidationError as error:
        refuse(path, list(dict.fromkeys(map(_in_words, error.errors()))))
    cameras = {name: _located(each, path.parent) for name, each in station.cameras.items()}
    return station.model_copy(update={"cameras": cameras})


def _located(camera: CameraSettings, folder: Path) -> CameraSettings:
    if camera.driver == "opencv" and str(camera.device).isdecimal():  # an index, also in quotes
        return camera.model_copy(update={"device": int(camera.device)})
    path = folder / str(camera.device)
    is_video = camera.driver == "opencv" and isinstance(camera.device, str) and path.is_file()
    if camera.driver == "folder" or is_video:
        return camera.model_copy(update={"device": str(path)})
    return camera


TABLES = StationFile, ProductSettings, CameraSettings, PlcSettings, FolderSettings
KEYS = {
    key for each in (*TABLES, LogSettings, OutputSettings, WebSettings) for key in each.model_fields
}


def _in_words(error: ErrorDetails) -> str:
    place, cause = (
        [each for each in error["loc"] if each != "[key]"],
        error.get("ctx", {}).get("error"),
    )
    if (
        len(place) > 2
        and place[-1] in ("str", "int", "float", "bool")
        and error["type"].endswith("_type")
    ):
        place, cause = place[:-1], "must be a number or a text."  # one error for each in a union
    if isinstance(cause, KeyMistake):
        place.append(cause.key)
    key = "".join(f"[{each + 1}]" if isinstance(each, int) else f".{each}" for each in place)[1:]
    if error["type"] == "extra_forbidden":
        name = str(place[-1])
        near = difflib.get_close_matches(name.lower(), KEYS, 1)
        hint = (
            "It belongs in another table." if name in KEYS else near and f"Did you mean {near[0]}?"
        )
        return f"{key} is not a key. {hint or 'Remove it.'}"
    if error["type"] == "missing":
        return f"{key} is missing."
    if error["type"] in ("model_type", "dict_type"):
        return f"{key} must be a table, under a line such as [{key}]."
    must = re.sub(r"^(Input|String) should", "must", error["msg"])
    return f"{key} {cause}" if cause else f"{key} {must}."
