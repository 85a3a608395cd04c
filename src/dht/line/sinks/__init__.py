"""Where results go once they are logged."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from dht.store.records import Inspection


@dataclass(frozen=True)
class Delivery:
    inspection: Inspection
    progress: str | None  # what `save_progress` was last given, if this is not the first try
    save_progress: Callable[[str], None]  # on the disk when it returns


class Sink(Protocol):
    name: str  # of its queue in the log
    in_order: bool  # whether a result that fails holds up the later ones
    takes_all: bool  # or else only the results that a source queues for it

    def send(self, delivery: Delivery) -> None:
        """Raises to be called again later. A crash may also repeat a call that had succeeded."""
