"""The tables that the terminal and the HTML report share."""

from dht.core.metrics import Metrics
from dht.core.regions import rounded
from dht.data.preprocess import DEPTH_WORDS
from dht.evaluation.wording import as_limit, between, counted, percent
from dht.runtime.manifest import Limits
from dht.runtime.model import Model

type Table = list[list[str]]  # a header, then the rows


def labels_by_class(figures: Metrics) -> Table:
    return [["class", "images", "precision", "recall", "95% interval", "F1"]] + [
        [name, f"{each['support']:,}", percent(each["precision"]), percent(each["recall"])]
        + [between(each["recall_interval"]), percent(each["f1"])]
        for name, each in figures["per_class"].items()
    ]


def escapes_by_class(figures: Metrics, limits: Limits) -> Table:
    """Empty where no defect was tested."""
    rows = [
        [f"{name} (untaught)" if name in figures["unknown_classes"] else name]
        + [f"{each['parts']:,}", f"{each['count']:,}", percent(each["rate"])]
        + [percent(each["bound"]), as_limit(limits.escape_limit(name))]
        for name, each in figures.get("escapes_of", {}).items()
    ]
    return [["defect", "parts", "escaped", "rate", "at most", "limit"], *rows] if rows else []


def misses_by_size(figures: Metrics, mm_per_px: float | None) -> Table:
    """Empty where nothing is drawn."""
    scale, unit = (mm_per_px, "mm") if mm_per_px else (1, "px")
    rows = []
    for each in figures["regions"]["by_length"] if "regions" in figures else ():
        low, high = each["from_px"], each["to_px"]
        span = f"to {rounded(high * scale)} {unit}" if high else f"{unit} or more"
        missed = each["defects"] - each["found"]
        rows.append([f"{rounded(low * scale)} {span}", f"{each['defects']:,}", f"{missed:,}"])
        rows[-1].append(percent(missed / each["defects"]))
    return [["length", "defects", "missed", "rate"], *rows] if rows else []


def unknown_classes(figures: Metrics) -> Table:
    """Empty where there is none."""
    rows = [
        [name, *(f"{count:,}" for count in decisions.values())]
        for name, decisions in figures["unknown_classes"].items()
    ]
    return [["images of untaught classes", *figures["decisions"]], *rows] if rows else []


def cost_in_words(parameters: int, macs: int) -> dict[str, str]:
    return {"parameters": f"{parameters / 1e6:.1f}M", "MACs": f"{macs / 1e9:.2f}G an image"}


def facts_of(model: Model) -> dict[str, str]:
    manifest, canvas = model.manifest, model.manifest.preprocessing
    data, region = manifest.settings.data, canvas.region
    return {
        "classes": ", ".join(model.classes),
        "good class": model.good or "none",
        "input": f"{canvas.width}x{canvas.height}x{canvas.channels}",
        "images": f"{DEPTH_WORDS[canvas.depth]}, ranging from {canvas.low:g} to {canvas.high:g}",
        "region": f"{region.width}x{region.height} at {region.x},{region.y}"
        if region
        else "the whole image",
        "scale": f"{manifest.mm_per_px:g} mm a pixel" if manifest.mm_per_px else "none",
        "drawn as": ", ".join(f"{name}: {kind}" for name, kind in manifest.drawn_as.items())
        or "nothing was drawn",
        **{name: str(value) for name, value in manifest.network if value is not None},
        **cost_in_words(manifest.settings.parameters, manifest.settings.macs),
        "trained on": f"{counted(data.images, 'image')} of {counted(data.parts, 'part')}, "
        f"from {data.layout}",
        "split": f"{data.split}; {data.validation}",
        "created": f"{manifest.created}, by dht-vision {manifest.version}",
        "format": str(manifest.format),
        "hash": model.hash,
    }
