"""The sentences that the terminal and the HTML report share."""

from typing import Any

from dht.core.metrics import Metrics, Rate
from dht.core.statistics import parts_to_resolve, parts_to_show
from dht.data.preprocess import DEPTH_WORDS
from dht.runtime.manifest import Manifest
from dht.runtime.model import Model
from dht.runtime.outlook import outlook

FEW_PASS = 0.5


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def between(interval: list[float] | None) -> str:
    return "n/a" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_limit(rate: float) -> str:
    return f"{100 * rate:g}%"


def provisional(manifest: Manifest) -> str | None:
    """Why the model is provisional; None where its defects support the limit, or none can pass."""
    figures, limits = outlook(manifest), manifest.thresholds[-1].limits
    if figures is None or not figures.provisional:
        return None
    held, needed = figures.escapes, figures.defects_needed
    if not held["parts"]:
        return (
            "The model is provisional: no defective part was held out, so the data supports no "
            f"escape rate. The limit of {as_limit(limits.max_escape)} needs "
            f"{counted(needed, 'defective part')}."
        )
    said = (
        f"The model is provisional: training held out {counted(held['parts'], 'defective part')}, "
        f"which supports an escape rate of at most {percent(held['bound'])}."
    )
    more = counted(needed, "more defective part")
    if held["bound"] > limits.max_escape:
        return f"{said} The limit of {as_limit(limits.max_escape)} needs {more}."
    short = [
        f"'{name}'"
        for name, each in figures.escapes_of.items()
        if each["parts"] < parts_to_resolve(limits.escape_limit(name))
    ]
    return f"{said} Each class has its own limit, which needs {more}, of {', '.join(short)}."


def escapes(figures: Rate, limit: float) -> str:
    """What a count of escapes shows, and what it cannot."""
    count, parts, bound = figures["count"], figures["parts"], figures["bound"]
    if not parts:
        return "No defective part was scored, so nothing is known about escapes."
    said = (
        f"{count} of {parts:,} defective parts escaped. "
        f"With 95% confidence the true rate is at most {bound:.1%}"
    )
    if bound <= limit:
        return f"{said}, within the limit of {100 * limit:g}%."
    needed = f"that takes at least {parts_to_show(limit):,} defective parts, with no escape"
    return f"{said}. This does not show the limit of {100 * limit:g}%: {needed}."


def line_effect(figures: Any, manifest: Manifest) -> list[str]:
    lines = [escapes(figures["escapes"], manifest.thresholds[-1].limits.max_escape)]
    if (overkill := figures["overkill"])["parts"]:
        lines.append(
            f"{percent(figures['good_passed'])} of good parts passed, and {overkill['count']} of "
            f"{overkill['parts']:,} were rejected (overkill). The rest go to review."
        )
        if figures["good_passed"] < FEW_PASS:
            lines.append(
                "Few pass because some defects score like good parts, or too few are known. Check "
                "their labels with `dht audit`, add defects, or allow more with `dht thresholds`."
            )
    return lines


def promise(manifest: Manifest) -> list[str]:
    """The thresholds in force, and what they did to the held-out parts."""
    thresholds, figures = manifest.thresholds[-1], outlook(manifest)
    if figures is None:
        sure = thresholds.limits.min_confidence
        return [
            f"No class is good: a label at least {sure:.0%} sure is rejected, the rest reviewed."
        ]
    if thresholds.pass_below is None:
        return ["No defective part could be held out, so nothing passes. Add defective parts."]
    rule = (
        f"'{manifest.good}' passes below a defect score of {thresholds.pass_below:.2f}; "
        f"a defect is rejected above {thresholds.reject_above:.2f}."
    )
    return [rule, *line_effect(vars(figures), manifest)]


def headline(figures: Metrics, manifest: Manifest) -> tuple[str, str]:
    """A tone (good, open or bad) and one sentence."""
    if not figures["images"] or figures["trained_on"]:
        return "open", "These images cannot show how the model does on new parts."
    if manifest.good is None or not figures["escapes"]["parts"]:
        return (
            "open",
            f"The model names the right class for {percent(figures['accuracy'])} of images.",
        )
    escaped, limit = figures["escapes"], manifest.thresholds[-1].limits.max_escape
    passed = f"{percent(figures['good_passed'])} of good parts pass"
    if figures["good_passed"] is not None and figures["good_passed"] < FEW_PASS:
        return "bad", f"To keep escapes down, only {passed}."
    if escaped["bound"] <= limit:
        return "good", f"Escapes are within the limit, and {passed}."
    if (escaped["rate"] or 0) > limit:
        return "bad", f"{escaped['rate']:.1%} of defective parts escaped, which is over the limit."
    seen = "Escapes are within the limit so far" if escaped["count"] else "No defect escaped"
    return "open", f"{seen} and {passed}, but more defective parts are needed to prove the limit."


def verdict(figures: Metrics, manifest: Manifest) -> list[str]:
    """An evaluation in plain words, the most important first."""
    lines = []
    if figures["trained_on"]:
        lines.append(
            f"{figures['trained_on']:,} of these images were trained on, which flatters the model."
        )
    if figures["images"]:
        lines.append(
            f"Accuracy {percent(figures['accuracy'])} ({between(figures['accuracy_interval'])}), "
            f"balanced accuracy {percent(figures['balanced_accuracy'])} "
            f"({between(figures['balanced_accuracy_interval'])}), on {figures['images']:,} images "
            f"of {figures['parts']:,} parts: {figures['scope']}."
        )
    else:
        lines.append(
            "Accuracy could not be measured: no image of the model's classes was held out."
        )
    if manifest.good is not None:
        lines += line_effect(figures, manifest)
    lines.append(f"Decisions: {_counts(figures['decisions'])}.")
    lines += [
        f"'{name}' is unknown to the model, and is left out of the accuracy: {_counts(decisions)}."
        for name, decisions in figures["unknown_classes"].items()
    ]
    if errors := figures["errors"]:
        lines.append(f"{len(errors)} images could not be scored, and are left out: {errors[0]}")
    return lines


def _counts(decisions: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in decisions.items() if count) or "none"


def class_rows(figures: Metrics) -> list[list[str]]:
    """A header, then a row for each class."""
    return [["class", "images", "precision", "recall", "95% interval", "F1"]] + [
        [name, f"{each['support']:,}", percent(each["precision"]), percent(each["recall"])]
        + [between(each["recall_interval"]), percent(each["f1"])]
        for name, each in figures["per_class"].items()
    ]


def cost_in_words(parameters: int, macs: int) -> dict[str, str]:
    return {"parameters": f"{parameters / 1e6:.1f}M", "MACs": f"{macs / 1e9:.2f}G an image"}


def facts_of(model: Model) -> dict[str, Any]:
    manifest, canvas = model.manifest, model.manifest.preprocessing
    data, region = manifest.settings.data.model_dump(), canvas.region
    return {
        "classes": ", ".join(model.classes),
        "good class": model.good or "none",
        "input": f"{canvas.width}x{canvas.height}x{canvas.channels}",
        "images": f"{DEPTH_WORDS[canvas.depth]}, ranging from {canvas.low:g} to {canvas.high:g}",
        "region": f"{region.width}x{region.height} at {region.x},{region.y}"
        if region
        else "the whole image",
        **manifest.network.model_dump(),
        **cost_in_words(manifest.settings.parameters, manifest.settings.macs),
        "trained on": "{images:,} images of {parts:,} parts, from {layout}".format(**data),
        "split": f"{data['split']}; {data['validation']}",
        "created": f"{manifest.created}, by dht-vision {manifest.version}",
        "format": manifest.format,
        "hash": model.hash,
    }
