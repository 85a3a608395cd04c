"""The command that shows and changes a model's tolerances."""

import re
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import dht
from dht.cli import options, output
from dht.core.errors import DHTError

if TYPE_CHECKING:
    from dht.runtime.manifest import Manifest

UNITS = {"max_length": "(mm|px)", "max_area": r"(mm|px)(?:\^?2|²)?", "max_count": "()"}
EXAMPLES = {"max_length": "scratch=2mm", "max_area": "pit=0.5mm2", "max_count": "pit=3"}


def _limit(name: str, text: str, unit: str, manifest: Manifest) -> tuple[str, float | None]:
    """The class, and its limit in `unit`. None removes the limit."""
    label, _, value = (part.strip() for part in text.rpartition("="))
    found = re.fullmatch(rf"([0-9]*\.?[0-9]+) *(?:{UNITS[name]})?", value.lower())
    if not label or not (found or value.lower() == "none"):
        flag = name.replace("_", "-")
        raise DHTError(f"'{text}' is not a limit. Write it as --{flag} {EXAMPLES[name]}.")
    if not found or found[2] in (None, "", unit):
        return label, float(found[1]) if found else None
    if not manifest.mm_per_px:
        raise DHTError("the model has no scale. Give limits in px, or train with --mm-per-px.")
    power = (1 if unit == "mm" else -1) * (2 if name == "max_area" else 1)
    return label, float(f"{float(found[1]) * manifest.mm_per_px**power:.6g}")


def _ignored(text: str) -> dict[str, object]:
    from dht.core.options import Options

    try:
        area = Options.of(roi=text).roi
    except DHTError as error:
        raise DHTError(f"'{text}' is not a zone. Write it as --ignore X,Y,WIDTH,HEIGHT.") from error
    assert area
    x0, y0, x1, y1 = area.x, area.y, area.x + area.width, area.y + area.height
    return {"name": text, "ignore": True, "polygon": [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]}


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except ValueError as error:
        raise DHTError(f"{file} is not TOML in UTF-8: {error}.") from error


def tolerances(
    model: options.ModelPath,
    max_length: Annotated[
        list[str] | None,
        Option(metavar="CLASS=SIZE", description="As scratch=2mm, or none. Repeatable."),
    ] = None,
    max_area: Annotated[
        list[str] | None,
        Option(metavar="CLASS=SIZE", description="As pit=0.5mm2, or none. Repeatable."),
    ] = None,
    max_count: Annotated[
        list[str] | None,
        Option(metavar="CLASS=COUNT", description="As pit=3, or none. Repeatable."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        Option(metavar="X,Y,W,H", description="A zone to ignore, in pixels. Repeatable."),
    ] = None,
    file: Annotated[
        Path | None, Option(description="Replace them all with this TOML file's.")
    ] = None,
    clear: Annotated[bool, Option("--clear", description="First remove them all.")] = False,
    out: options.OtherModel = None,
) -> None:
    """Show which defects may pass, or change that without retraining."""
    from dht.data.names import require
    from dht.evaluation import wording
    from dht.runtime.thresholds import checked_tolerances

    loaded = dht.load(model)
    manifest = loaded.manifest
    limits = {"max_length": max_length, "max_area": max_area, "max_count": max_count}
    if is_changed := bool(file or clear or ignore or any(limits.values())):
        start = _read(file) if file else {} if clear else loaded.rule.tolerances
        asked = checked_tolerances(start, manifest).model_dump(exclude_none=True)
        for name, text in ((name, text) for name, texts in limits.items() for text in texts or ()):
            label, value = _limit(name, text, asked["unit"], manifest)
            label = require(label, [*manifest.region_labels, *filter(None, [manifest.good])])
            asked["classes"].setdefault(label, {})[name] = value
        kept = asked["classes"].items()
        asked["classes"] = {n: each for n, each in kept if set(each.values()) != {None}}
        asked["zones"] += map(_ignored, ignore or ())
        loaded = loaded.with_limits(tolerances=asked)
    if is_changed or out:
        options.check_output(out or model, file)
        loaded.save(out or model)
    manifest = loaded.manifest
    nothing = [] if loaded.rule.tolerances else ["No defect is tolerated."]
    output.say(*nothing, *wording.promise(manifest), *wording.caveats(manifest))
