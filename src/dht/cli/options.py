"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from dht.core.errors import DHTError
from dht.core.presets import PRESETS

PRESET_NAMES = f"One of: {', '.join(PRESETS)}."
ModelPath = Annotated[Path, Argument(metavar="MODEL", description="A .dht file.")]
Data = Annotated[Path, Argument(description="A folder of labelled images, or a labels file.")]
Images = Annotated[
    list[str], Argument(metavar="PATH...", description="Image files, or folders of them.")
]
AsJson = Annotated[bool, Option("--json", description="Print JSON.")]
OtherModel = Annotated[Path | None, Option(description="Write here, and leave MODEL as it is.")]
Report = Annotated[Path | None, Option(description="Write an HTML report here.")]
Engine = Annotated[
    Literal["auto", "openvino", "onnxruntime"],
    Option(description="What runs the model. A named one keeps to float32."),
]
Device = Annotated[
    Literal["auto", "cpu", "cuda"], Option(description="auto takes a GPU if one is usable.")
]
Task = Annotated[
    Literal["defect", "texture"], Option(description="For DAGM: good or defect, or which ClassN.")
]
Good = Annotated[
    str | None, Option(description="The class that may pass, if its name is unusual; or none.")
]
GoodOnly = Annotated[
    bool, Option("--good-only", description="DATA is a plain folder of good parts.")
]
Seed = Annotated[int, Option(description="The same seed gives the same result.")]
TimeLimit = Annotated[
    str | None, Option(description="Aim to finish within this time: 90 (seconds), 10m, 2h.")
]
MaxEscape = Annotated[
    list[str] | None,
    Option(
        metavar="[CLASS=]RATE",
        description="Defects that may pass, as 0.01 or 1% (the default). Repeatable.",
    ),
]
MaxOverkill = Annotated[
    str | None,
    Option(
        metavar="RATE", description="Good parts that may be rejected unreviewed; 1% by default."
    ),
]


def rate(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        value = -1
    if not 0 < value < 1:
        raise DHTError(f"'{text}' is not a rate between 0 and 1. Write it as 0.01 or 1%.")
    return value


def limits(max_escape: list[str] | None, max_overkill: str | None) -> dict[str, Any]:
    pairs = [text.rpartition("=") for text in max_escape or ()]
    rates = {name: rate(value) for name, _, value in pairs}
    overkill = rate(max_overkill) if max_overkill else None
    return {"max_escape": rates.pop("", None), "max_escape_of": rates, "max_overkill": overkill}


def seconds(text: str | None) -> float | None:
    if text is None:
        return None
    unit = {"s": 1, "m": 60, "h": 3600}.get(text[-1:].lower())
    try:
        return float(text[:-1]) * unit if unit else float(text)
    except ValueError as error:
        raise DHTError(f"'{text}' is not a time. Write it as 90, 10m or 2h.") from error


def check_output(path: Path, *inputs: Path | None) -> None:
    """Before the work: that `path` can be written, and that writing it destroys no input."""
    from dht.core import storage
    from dht.data.files import is_image

    if any(other and path.resolve() == other.resolve() for other in inputs) or is_image(path):
        raise DHTError(f"writing {path} would overwrite an input. Name another file.")
    storage.check_writable(path)
