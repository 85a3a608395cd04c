"""A part that is seen in several views gets one decision."""

import secrets
from collections.abc import Mapping
from dataclasses import replace

from dht.line.inspector import Capture, Inspector, UnknownModelError, refusal_of
from dht.runtime.engines import Mode
from dht.store.records import Judgement, Tags


def in_new_cycle(tags: Tags) -> Tags:
    return replace(tags, cycle=secrets.token_hex(16))


def judge_part(
    inspector: Inspector,
    product: str,
    captures: Mapping[str, Capture],
    tags: Tags,
    mode: Mode = "latency",
) -> list[Judgement]:
    """One judgement for each of the product's views. A view that is missing is an error."""
    views = inspector.views.get(product)
    if not views:
        known = ", ".join(f"'{name}'" for name in inspector.views) or "none"
        raise UnknownModelError(f"no product with views is called '{product}'. There is: {known}.")
    if others := [name for name in captures if name not in views]:
        known = ", ".join(f"'{name}'" for name in views)
        raise UnknownModelError(f"'{product}' has no view '{others[0]}'. Its views are {known}.")
    models = {view: inspector.model(product, view=view) for view in views}
    return [
        inspector.judge(replace(captures[view], tags=replace(tags, view=view)), live, mode)
        if view in captures
        else refusal_of(f"the view '{view}' is missing.", replace(tags, view=view), live)
        for view, live in models.items()
    ]
