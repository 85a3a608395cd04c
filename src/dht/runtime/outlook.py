"""What the thresholds in force do to the held-out training parts, and what that can show."""

from collections.abc import Iterable
from dataclasses import dataclass

from dht.core.metrics import Rate
from dht.core.result import Decision
from dht.core.statistics import rate_of
from dht.runtime.acceptance import is_within
from dht.runtime.manifest import Manifest
from dht.runtime.rule import Rule


@dataclass(frozen=True)
class Outlook:
    escapes: Rate  # its bound is the escape rate that the data supports
    escapes_of: dict[str, Rate]
    overkill: Rate
    good_passed: float | None  # of the good images
    defects_needed: int  # more defective parts, before the data can support the escape limit

    @property
    def provisional(self) -> bool:
        return self.defects_needed > 0


def outlook(manifest: Manifest) -> Outlook | None:
    """None without a good class. A part escapes, or is overkill, if any of its images does.

    One that is drawn within the tolerances is no defect, and is left out.
    """
    if manifest.good is None:
        return None
    rule, limits = Rule(manifest), manifest.thresholds[-1].limits
    decided = [
        (each, rule.decide(each.scores)[0])
        for each in manifest.held_out
        if not (
            rule.tolerances
            and each.drawn
            and is_within(each.drawn, rule.tolerances, rule.mm_per_px)
        )
    ]

    def rate(labels: Iterable[str], decision: Decision) -> Rate:
        wanted = set(labels)
        ours = [(each.part, made) for each, made in decided if each.label in wanted]
        hit = {part for part, made in ours if made == decision}
        return rate_of(len(hit), len({part for part, _ in ours}))

    defects = [name for name in manifest.classes if name != manifest.good]
    escapes, escapes_of = rate(defects, "pass"), {name: rate([name], "pass") for name in defects}
    goods = [made == "pass" for each, made in decided if each.label == manifest.good]
    return Outlook(
        escapes,
        escapes_of,
        rate([manifest.good], "reject"),
        sum(goods) / len(goods) if goods else None,
        limits.defects_needed({name: each["parts"] for name, each in escapes_of.items()}),
    )
