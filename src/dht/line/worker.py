"""Work that repeats in the background, and says so when it fails."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dht.core.errors import DHTError

logger = logging.getLogger("dht")
STOP_SECONDS = 15  # for a step under way to end


def cause_of(error: BaseException) -> str:
    """One line for a person, whatever was raised."""
    if isinstance(error, DHTError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    text = " ".join(str(error).split())
    return text if isinstance(error, OSError) else f"{type(error).__name__}: {text}"


def report(message: str, error: BaseException) -> None:
    """An error that no user could have caused gets its traceback too."""
    is_expected = isinstance(error, DHTError | OSError | MemoryError)
    logger.warning("%s", message, exc_info=None if is_expected else error)


class Worker:
    """Calls `step` again and again, with a pause between. An exception does not end it."""

    def __init__(self, job: str, step: Callable[[], object], pause: float) -> None:
        self.job, self.step, self.pause = job, step, pause
        self.trouble: str | None = None  # until a step succeeds
        self.has_died = False
        self._stop, self._wake = threading.Event(), threading.Event()

    def wake(self) -> None:
        self._wake.set()

    def attempt(self) -> None:
        try:
            self.step()
            self.trouble = None
        except Exception as error:
            self._fail(f"{self.job} failed, and will be tried again", error)

    def _fail(self, what: str, error: BaseException) -> None:
        if (trouble := f"{what}: {cause_of(error)}") != self.trouble:
            report(trouble, error)
        self.trouble = trouble

    def _run(self) -> None:
        try:
            while not self._stop.is_set():
                self._wake.clear()
                self.attempt()
                self._wake.wait(0 if self._stop.is_set() else self.pause)
        except BaseException as error:
            self._fail(f"{self.job} has stopped until the program is restarted", error)
            self.has_died = True

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, name=self.job, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stop.set()
            self.wake()
            thread.join(STOP_SECONDS)
