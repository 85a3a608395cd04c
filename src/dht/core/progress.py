"""Progress bars and notes, on stderr. Silent unless switched on, as the command line does."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rich.console import Console


class Listener(Protocol):
    def note(self, text: str) -> None: ...

    def step(self, title: str, done: int, total: int | None) -> None: ...


_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_maker: ContextVar[Callable[[], Console] | None] = ContextVar("console", default=None)


def _new_console() -> Console:
    from rich.console import Console  # slow to import, and many commands show nothing

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def _console() -> Console | None:
    return make() if (make := _maker.get()) else None


@contextmanager
def shown(show: bool = True) -> Iterator[None]:
    token = _maker.set(cache(_new_console) if show else None)
    try:
        yield
    finally:
        _maker.reset(token)


@contextmanager
def sent_to(listener: Listener) -> Iterator[None]:
    """For work that is watched from somewhere else than a terminal."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def note(text: str) -> None:
    if listener := _listener.get():
        listener.note(text)
    if console := _console():
        console.print(text)


def busy(title: str) -> AbstractContextManager[object]:
    """A spinner, for work that has no steps to count."""
    if listener := _listener.get():
        listener.step(title, 0, None)
    console = _console()
    return console.status(title) if console and console.is_terminal else nullcontext()


def track[T](items: Iterable[T], total: int, title: str) -> Iterator[T]:
    if listener := _listener.get():
        listener.step(title, 0, total)
        for done, item in enumerate(items, 1):
            listener.step(title, done, total)
            yield item
        return
    console = _console()
    if console is None or not console.is_terminal:
        yield from items
        return
    from rich import progress

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, total, description=title)
