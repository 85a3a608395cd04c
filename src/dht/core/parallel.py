"""Threads for decoding and inference, both of which release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

MAX_WORKERS = 16  # each holds a decoded image
# By default these libraries' threads spin for milliseconds while they wait. Beside another busy
# process they then keep the core from the very thread that they wait for.
OPENMP_WAIT = {"OMP_WAIT_POLICY": "PASSIVE", "GOMP_SPINCOUNT": "1000"}  # tens of microseconds
OPENBLAS_WAIT = {"OPENBLAS_THREAD_TIMEOUT": "16"}  # 2**16 cycles


def limit_spinning() -> None:
    """Only libraries that are loaded after this heed it. A user's own settings stand."""
    for settings in (OPENMP_WAIT, OPENBLAS_WAIT):
        if settings.keys().isdisjoint(os.environ):
            os.environ.update(settings)


def cores() -> int:
    """The cores that this process may use."""
    return min(os.process_cpu_count() or 1, MAX_WORKERS)


def ordered_map[A, B](
    function: Callable[[A], B], items: Iterable[A], workers: int = 0
) -> Iterator[B]:
    """Like `map`, on threads, reading only a few items ahead so that memory stays flat."""
    workers = workers or cores()
    pending: deque[Future[B]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
