"""Whether a model is fit for the line. docs/reports.md lists the rules.

It is not fit where something is shown to be wrong, and provisional where too little is shown.
"""

from collections.abc import Iterator

from dht.core.metrics import Metrics, Rate, Status, Verdict
from dht.core.statistics import parts_to_resolve, parts_to_show, rate_of, upper_bound
from dht.evaluation import wording
from dht.evaluation.wording import as_limit, counted, percent
from dht.runtime.manifest import Limits, Manifest

FEW_RIGHT = 0.5  # balanced accuracy, where there is no good class
type Cause = tuple[bool, str]  # whether it makes the model unfit, and a sentence


def verdict(figures: Metrics, manifest: Manifest) -> Verdict:
    limits = manifest.thresholds[-1].limits
    causes = list(_on_the_images(figures))
    if manifest.good is None:
        causes += _on_the_labels(figures)
    else:
        causes += [*_on_escapes(figures, limits), *_on_good_parts(figures, limits)]
        if shortfall := wording.provisional(manifest):
            causes.append((False, shortfall))
        else:
            causes += ((False, said) for said in _too_few_defects(figures, manifest))
        if shortfall := wording.too_few_good(figures["overkill"], limits):
            causes.append((False, shortfall))
    if not causes:
        passed = percent(figures["good_passed"])
        said = f"Escapes and overkill are within their limits, and {passed} of good images pass."
        return {"status": "fit", "causes": [said]}
    causes.sort(key=lambda cause: not cause[0])
    status: Status = "not fit" if causes[0][0] else "provisional"
    return {"status": status, "causes": [said for _, said in causes]}


def _on_the_images(figures: Metrics) -> Iterator[Cause]:
    if trained_on := figures["trained_on"]:
        said = f"{trained_on:,} of these images were trained on, which flatters the model."
        yield True, f"{said} Test it on other parts."
    if (leaked := figures.get("leaked", 0)) > trained_on:
        said = (
            f"The test leaks: for {counted(leaked, 'test image')}, a copy or another shot of the "
            "part was trained on. Keep each part on one side of the split."
        )
        if figures["scope"] not in (wording.TEST_SPLIT, wording.ALL_IMAGES):
            said += " The figures here are from cross-validation instead."
        yield True, said
    if errors := figures["errors"]:
        is_many = len(errors) > wording.judged(figures)
        said = f"{counted(len(errors), 'image')} could not be scored, so the figures are not whole"
        yield is_many, f"{said}: {errors[0]}"


def _on_the_labels(figures: Metrics) -> Iterator[Cause]:
    if (accuracy := figures["balanced_accuracy"]) is None:
        yield True, "No image of the model's classes was tested."
    elif accuracy < FEW_RIGHT:
        yield True, f"Most labels are wrong: the balanced accuracy is {percent(accuracy)}."
    said = f"The model names the right class for {percent(figures['accuracy'])} of images. "
    yield False, f"{said if accuracy else ''}It has no good class, so it passes no part."


def _on_escapes(figures: Metrics, limits: Limits) -> Iterator[Cause]:
    by_class = figures["escapes_of"]
    excess = {n: (each["rate"] or 0) / limits.escape_limit(n) for n, each in by_class.items()}
    for name in sorted(by_class, key=lambda name: -excess[name]):
        each, is_unknown = by_class[name], name in figures["unknown_classes"]
        said = _share(each, f"'{name}' part") + " escaped"
        untaught = " The model was not taught this class." if is_unknown else ""
        if excess[name] > 1:
            yield (
                True,
                f"{said}, over the limit of {as_limit(limits.escape_limit(name))}.{untaught}",
            )
        elif is_unknown and each["count"]:
            yield False, f"{said}.{untaught}"


def _on_good_parts(figures: Metrics, limits: Limits) -> Iterator[Cause]:
    overkill, passed = figures["overkill"], figures["good_passed"]
    if passed is None:
        yield True, "No good part was tested, so nothing shows that any would pass."
        return
    if (overkill["rate"] or 0) > limits.max_overkill:
        least = 1 - upper_bound(overkill["parts"] - overkill["count"], overkill["parts"])
        is_sure = least > limits.max_overkill
        said = (
            f"Overkill is over its limit of {as_limit(limits.max_overkill)}"
            f"{'' if is_sure else ', perhaps by chance'}: {_share(overkill, 'good part')}."
        )
        yield is_sure, said
    if few := wording.few_pass(passed):
        yield True, few


def _too_few_defects(figures: Metrics, manifest: Manifest) -> Iterator[str]:
    """Classes under the common limit show it together, and one with its own limit alone."""
    limits, by_class = manifest.thresholds[-1].limits, figures["escapes_of"]
    if not by_class:
        yield "No defective part was tested, so these images show nothing about escapes."
        return
    common = [each for name, each in by_class.items() if name not in limits.max_escape_of]
    pooled = figures["escapes"]
    if len(common) < len(by_class):
        pooled = rate_of(sum(each["count"] for each in common), sum(e["parts"] for e in common))
    if common and pooled["bound"] > limits.max_escape:
        yield (
            f"These images do not show the escape limit of {as_limit(limits.max_escape)}: the rate "
            f"may be as high as {percent(pooled['bound'])}. Showing it takes at least "
            f"{counted(parts_to_show(limits.max_escape), 'defective part')}, with no escape."
        )
        return
    short = []
    for name in sorted({*manifest.classes, *by_class} - {manifest.good or ""}):
        each, limit = by_class.get(name, rate_of(0, 0)), limits.escape_limit(name)
        is_own = name in limits.max_escape_of
        if each["bound"] > limit if is_own else each["parts"] < parts_to_resolve(limit):
            short.append(name)
    if short:
        yield f"Too few parts were tested to show the escape limit of {wording.listed(short)}."


def _share(rate: Rate, noun: str) -> str:
    return f"{rate['count']:,} of {counted(rate['parts'], noun)} ({percent(rate['rate'])})"
