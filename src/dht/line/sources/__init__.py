"""Where images come from."""

import threading
from typing import Protocol


class Source(Protocol):
    def run(self, stop: threading.Event) -> None:
        """Hands images to an inspector until `stop` is set. Raises if it cannot go on."""
