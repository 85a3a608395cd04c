"""The sentences that the terminal, the service and the HTML report share."""

from collections.abc import Sequence

from dht.core.metrics import Metrics, Rate, RegionMetrics, Verdict
from dht.core.regions import rounded
from dht.core.statistics import parts_to_resolve, parts_to_show
from dht.core.tolerances import Tolerance, Tolerances
from dht.runtime.manifest import Limits, Manifest
from dht.runtime.outlook import outlook

TEST_SPLIT, ALL_IMAGES = "the test split", "all the images"
PROVISIONAL = "The model is provisional"
SHOWN = 5  # of a list of names or causes
FEW_PASS = 0.5  # of the good images


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def between(interval: list[float] | None) -> str:
    return "n/a" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_limit(rate: float) -> str:
    return f"{100 * rate:g}%"


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
    return ", ".join(f"'{name}'" for name in names[:SHOWN]) + more


def judged(figures: Metrics) -> int:
    """The images that got a decision, of any class."""
    return sum(figures["decisions"].values()) - figures["decisions"]["error"]


def is_test(figures: Metrics) -> bool:
    return figures["scope"] == TEST_SPLIT


def names_defects(manifest: Manifest) -> bool:
    """A model of good parts alone does not, so its accuracy says nothing."""
    return manifest.classes != [manifest.good]


def provisional(manifest: Manifest) -> str | None:
    """Why the model is provisional; None where its defects support the limit, or none can pass."""
    figures, limits = outlook(manifest), manifest.thresholds[-1].limits
    if figures is None or not figures.provisional:
        return None
    held, needed = figures.escapes, figures.defects_needed
    if not held["parts"]:
        return (
            f"{PROVISIONAL}: training held out no defective part, so it supports no escape rate. "
            f"The limit of {as_limit(limits.max_escape)} needs {counted(needed, 'defective part')}."
        )
    said = (
        f"{PROVISIONAL}: training held out {counted(held['parts'], 'defective part')}, "
        f"which supports an escape rate of at most {percent(held['bound'])}."
    )
    more = counted(needed, "more defective part")
    if held["parts"] + needed <= parts_to_show(limits.max_escape):
        return f"{said} The limit of {as_limit(limits.max_escape)} needs {more}."
    short = [
        name
        for name, each in figures.escapes_of.items()
        if each["parts"] < parts_to_resolve(limits.escape_limit(name))
    ]
    return f"{said} For each class to meet its limit, it needs {more}, of {listed(short)}."


def too_few_good(overkill: Rate, limits: Limits) -> str | None:
    needed = parts_to_resolve(limits.max_overkill)
    if not 0 < overkill["parts"] < needed:
        return None
    return (
        f"{counted(overkill['parts'], 'good part')} cannot show the overkill limit of "
        f"{as_limit(limits.max_overkill)}: that takes at least {needed:,}."
    )


def few_pass(passed: float | None) -> str | None:
    if passed is None or passed >= FEW_PASS:
        return None
    return (
        f"Only {percent(passed)} of good images pass. Check the labels with `dht audit`, add "
        "parts, or allow more escapes with `dht thresholds`."
    )


def headline(verdict: Verdict) -> str:
    """The verdict with its first cause."""
    cause = verdict["causes"][0]
    return cause if cause.startswith(PROVISIONAL) else f"{verdict['status'].capitalize()}. {cause}"


def other_causes(verdict: Verdict) -> list[str]:
    """That a model is provisional is said however many causes come before it."""
    others = verdict["causes"][1:]
    shown = [*others[:SHOWN], *(said for said in others[SHOWN:] if said.startswith(PROVISIONAL))]
    more = len(others) - len(shown)
    return [*shown, f"And {counted(more, 'more cause')}."] if more else shown


def _on_the_line(
    passed: float | None, escapes: Rate, overkill: Rate, unit: str = "images"
) -> list[str]:
    def rate(figures: Rate, noun: str, verb: str) -> str:
        return (
            f"{figures['count']:,} of {counted(figures['parts'], noun)} {verb}; "
            f"with 95% confidence, at most {percent(figures['bound'])}."
        )

    lines = []
    if passed is not None:
        lines.append(f"{percent(passed)} of good {unit} passed.")
    if escapes["parts"]:
        lines.append(rate(escapes, "defective part", "escaped"))
    if overkill["parts"]:
        lines.append(rate(overkill, "good part", "rejected (overkill)"))
    return lines


def _on_regions(figures: RegionMetrics) -> str:
    dice = "" if figures["dice"] is None else f"Dice {figures['dice']:.2f}, "
    return (
        f"{percent(figures['recall'])} of {counted(figures['defects'], 'drawn defect')} were "
        f"found, with {figures['false_per_image']:.2f} false regions an image; "
        f"{dice}AP50 {figures['ap50']:.2f}, AP {figures['ap']:.2f}."
    )


def tolerated(tolerances: Tolerances) -> list[str]:
    def allowed(name: str, each: Tolerance) -> str:
        limits = (
            each.max_length and f"up to {rounded(each.max_length)} {tolerances.unit} long",
            each.max_area and f"up to {rounded(each.max_area)} {tolerances.unit}²",
            each.max_count is not None and f"at most {each.max_count}",
        )
        return f"'{name}' {', '.join(limit for limit in limits if isinstance(limit, str))}"

    def all_of(classes: dict[str, Tolerance]) -> str:
        return "; ".join(allowed(*pair) for pair in classes.items()) or "nothing"

    lines = [f"Tolerated: {all_of(tolerances.classes)}."] if tolerances.classes else []
    return lines + [
        f"Zone '{zone.name}' "
        + ("is ignored." if zone.ignore else f"tolerates {all_of(zone.classes)}.")
        for zone in tolerances.zones
    ]


def results(figures: Metrics, manifest: Manifest) -> list[str]:
    """Which images were scored, and then their figures, the most important first."""
    decisions = ", ".join(f"{n:,} {name}" for name, n in figures["decisions"].items() if n)
    scope = figures["scope"] + (
        ", which leaks" if figures.get("leaked") and is_test(figures) else ""
    )
    lines = [f"On {scope}: {counted(judged(figures), 'image')} ({decisions or 'none'})."]
    if manifest.good is not None:
        if (theirs := figures.get("good_class", manifest.good)) != manifest.good:
            lines.append(f"'{theirs}' was taken for the good parts.")
        lines += _on_the_line(figures["good_passed"], figures["escapes"], figures["overkill"])
    if tolerable := figures.get("tolerable"):
        passed = figures["tolerable_passed"]
        lines.append(f"{passed:,} of {counted(tolerable, 'image')} within the tolerances passed.")
    if regions := figures.get("regions"):
        lines.append(_on_regions(regions))
    if (auroc := figures.get("auroc")) is not None:
        lines.append(f"AUROC {percent(auroc)}: how often a defect scores above a good image.")
    if not names_defects(manifest):
        return lines
    if figures["images"]:
        lines.append(
            f"Accuracy {percent(figures['accuracy'])} ({between(figures['accuracy_interval'])}), "
            f"balanced {percent(figures['balanced_accuracy'])} "
            f"({between(figures['balanced_accuracy_interval'])}), "
            f"on {counted(figures['images'], 'image')} of {counted(figures['parts'], 'part')}."
        )
    else:
        lines.append("Accuracy could not be measured: no image of the model's classes was tested.")
    if unknown := listed(list(figures["unknown_classes"])):
        lines.append(f"Classes unknown to the model are left out of the accuracy: {unknown}.")
    return lines


def blind_spot(figures: Metrics) -> list[str]:
    """What an evaluation cannot know without the training images."""
    if "leaked" in figures:
        return []
    return [
        "Only exact copies of training images could be looked for here. Re-saved copies, or other "
        "shots of the same parts, would flatter the model unseen."
    ]


def promise(manifest: Manifest) -> list[str]:
    """The thresholds in force, and what they do to the held-out training parts."""
    thresholds, figures = manifest.thresholds[-1], outlook(manifest)
    if figures is None:
        sure = thresholds.limits.min_confidence
        return [
            f"No class is good: a label at least {sure:.0%} sure is rejected, the rest reviewed."
        ]
    # These releases stored one score for each part.
    unit = "parts" if manifest.version.startswith(("0.1.", "0.2.")) else "images"
    rule = "No defective part could be held out, so nothing passes. Add defective parts."
    if thresholds.pass_below is not None:
        rule = (
            f"'{manifest.good}' passes below a defect score of {thresholds.pass_below:.2f}; "
            f"a defect is rejected above {thresholds.reject_above:.2f}. "
            f"On the held-out training {unit}:"
        )
    return [
        *tolerated(thresholds.limits.tolerances),
        rule,
        *_on_the_line(figures.good_passed, figures.escapes, figures.overkill, unit),
    ]


def _undrawn(manifest: Manifest) -> str | None:
    count = sum(each.label != manifest.good and not each.drawn for each in manifest.held_out)
    if not (count and manifest.thresholds[-1].limits.tolerances):
        return None
    return (
        f"Nothing is drawn in {counted(count, 'defective image')}, so any of them that passes "
        "counts as an escape, even if it is within the tolerances."
    )


def caveats(manifest: Manifest) -> list[str]:
    """Where the held-out training parts fall short."""
    if (figures := outlook(manifest)) is None:
        return []
    limits = manifest.thresholds[-1].limits
    said = (
        few_pass(figures.good_passed),
        provisional(manifest),
        too_few_good(figures.overkill, limits),
        _undrawn(manifest),
    )
    return [each for each in said if each]
