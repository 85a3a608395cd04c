"""The checks that training made of a model, in words and tables."""

from typing import Literal

from dht.core.records import CameraTrial, Checks, DetectionCurve
from dht.evaluation.tables import Table
from dht.evaluation.wording import counted, percent
from dht.runtime.manifest import Manifest

NAMED = 3  # suspects, in the terminal


def suspects(checks: Checks) -> str:
    count = counted(len(checks.suspects), "image")
    return f"Filed as good, but unlike the other good parts: {count}. Check for defects."


def _effect(trials: list[tuple[str, int, int]], noun: str, harm: Literal["lower", "raise"]) -> str:
    """Each trial is a change, the images that passed, and those tried. Their numbers differ."""
    (_, passed, tried), *changed = trials
    if not (tried and (changed := [trial for trial in changed if trial[2]])):
        return ""
    sign = 1 if harm == "raise" else -1
    change, count, total = max(changed, key=lambda trial: sign * trial[1] / trial[2])
    if sign * count / total <= sign * passed / tried:
        return f"do not {harm} {noun}"
    return (
        f"{harm} {noun} from {percent(passed / tried)} to {percent(count / total)} at worst "
        f"({change}: {count:,} of {counted(total, 'image')})"
    )


def camera(trials: list[CameraTrial]) -> str:
    """The worst that any change did, to the pass rate and to escapes."""
    goods = [(trial.change, trial.good_passed, trial.good_images) for trial in trials]
    defects = [(trial.change, trial.defects_passed, trial.defect_images) for trial in trials]
    effects = _effect(goods, "the pass rate", "lower"), _effect(defects, "escapes", "raise")
    said = ", and ".join(filter(None, effects)) or "could not be tried"
    return f"Ordinary camera changes {said}."


def camera_table(trials: list[CameraTrial]) -> Table:
    def cell(count: int, total: int) -> str:
        return f"{count:,} of {total:,} ({percent(count / total)})" if total else "n/a"

    return [["change", "good images passed", "defective images passed"]] + [
        [t.change, cell(t.good_passed, t.good_images), cell(t.defects_passed, t.defect_images)]
        for t in trials
    ]


def detection(curve: DetectionCurve) -> str:
    sizes = ", ".join(
        f"{f'{size} px' if size else 'none'} at {contrast:.0%} contrast"
        for contrast, size in curve.smallest_caught().items()
    )
    return f"Smallest synthetic flaw caught 9 times in 10: {sizes}. Real defects may differ."


def detection_table(curve: DetectionCurve) -> Table:
    """A row for each size, a column for each contrast."""
    cells = {(t.size_px, t.contrast): f"{t.caught} of {t.images}" for t in curve.trials}
    sizes, contrasts = sorted({size for size, _ in cells}), sorted({each for _, each in cells})
    return [["size", *(f"{contrast:.0%} contrast" for contrast in contrasts)]] + [
        [f"{size} px", *(cells.get((size, contrast), "n/a") for contrast in contrasts)]
        for size in sizes
    ]


def staleness(manifest: Manifest) -> list[str]:
    is_stale = len(manifest.thresholds) > 1 and (
        manifest.checks.camera or manifest.checks.detection
    )
    return ["These checks were made before the thresholds were changed."] if is_stale else []


def summary(manifest: Manifest) -> list[str]:
    """All but the advice, in a few lines."""
    checks, lines = manifest.checks, []
    if checks.suspects:
        lines += [suspects(checks), *(f"  {each.image}" for each in checks.suspects[:NAMED])]
        if len(checks.suspects) > NAMED:
            lines.append(f"  and {len(checks.suspects) - NAMED:,} more, in `dht info --json`")
    if len(checks.camera) > 1:
        lines.append(camera(checks.camera))
    if checks.detection and checks.detection.trials:
        lines.append(detection(checks.detection))
    return [*lines, *staleness(manifest)]


def advice(checks: Checks) -> list[str]:
    return ["What would help most:", *(f"  {s}" for s in checks.advice)] if checks.advice else []
