"""Where results go once they are logged."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from dht.core.result import Decision
from dht.store.records import Inspection


@dataclass(frozen=True)
class Delivery:
    inspection: Inspection
    progress: str | None  # what `save_progress` was last given, if this is not the first try
    save_progress: Callable[[str], None]  # on the disk when it returns
    part_decision: Decision | None = None  # the worst of its part's views, if all are known

    def body(self) -> str:
        """A repeat is the same, whatever an operator or a shadow model has made of it since."""
        queued = None if self.inspection.queued == "shadow" else self.inspection.queued
        changes = {"correction": None, "queued": queued, "part_decision": self.part_decision}
        return json.dumps({**self.inspection.to_dict(), **changes})


class Sink(Protocol):
    name: str  # of its queue in the log
    in_order: bool  # whether a result that fails holds up the later ones
    takes_all: bool  # or else only the results that a source queues for it

    def send(self, delivery: Delivery) -> None:
        """Raises to be called again later. A crash may also repeat a call that had succeeded."""
