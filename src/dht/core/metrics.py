"""The figures of an evaluation, as `dht evaluate --json` prints them and a model stores them."""

from typing import Any

from typing_extensions import TypedDict

Metrics = dict[str, Any]


class Rate(TypedDict):
    count: int
    parts: int
    rate: float | None
    bound: float  # one-sided, at 95%
