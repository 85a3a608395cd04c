"""Which of several decisions stands for a part."""

from collections.abc import Iterable

from dht.core.result import Decision

SEVERITY: tuple[Decision, ...] = ("pass", "review", "reject", "error")


def worst(decisions: Iterable[Decision]) -> Decision:
    return max(decisions, key=SEVERITY.index, default="error")
