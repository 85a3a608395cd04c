"""Work that runs in a process of its own, at low priority, so that the line does not feel it.

The process reads one line, its task, and reports in lines of JSON. It ends if the service does.
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Literal

from pydantic import BaseModel, ValidationError

from dht.core.options import Options
from dht.runtime.manifest import now
from dht.store.records import legible

PROGRAM = "dht.cli.workbench_jobs"
NICENESS = 15  # of 19
Kind = Literal["likeness", "train", "compare"]


class Task(BaseModel):
    kind: Kind
    root: Path
    options: Options = Options.of()
    models: list[int] = []  # the old and the new to compare
    by: str = ""


class Report(BaseModel):
    """One line of a job's output."""

    step: tuple[str, int, int | None] | None = None
    note: str | None = None
    error: str | None = None
    model: int | None = None


class Progress(BaseModel):
    kind: Kind
    by: str
    started: str
    seconds: int = 0
    state: Literal["running", "done", "failed", "cancelled"] = "running"
    step: str = "Starting"
    done: int = 0
    total: int | None = None
    notes: list[str] = []
    error: str | None = None
    model: int | None = None  # that a training made


class Job:
    def __init__(self, task: Task) -> None:
        self.task, self._started = task, time.monotonic()
        self._progress = Progress(kind=task.kind, by=task.by, started=now())
        self._is_cancelled = False
        self._process = subprocess.Popen(
            # -P: the working folder may be the images' own, and is no place to import from.
            [sys.executable, "-P", "-m", PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            creationflags=getattr(subprocess, "IDLE_PRIORITY_CLASS", 0),
        )
        _give_way(self._process.pid)
        self._reader = threading.Thread(target=self._follow, name=task.kind, daemon=True)
        self._reader.start()

    @property
    def is_running(self) -> bool:
        return self._progress.state == "running"

    def progress(self) -> Progress:
        if self.is_running:
            self._progress.seconds = int(time.monotonic() - self._started)
        return self._progress.model_copy(deep=True)

    def cancel(self) -> None:
        self._is_cancelled = True
        self._process.kill()
        self._reader.join()

    def _follow(self) -> None:
        progress = self._progress
        with suppress(OSError), self._process as process:
            assert process.stdin and process.stdout
            process.stdin.write(self.task.model_dump_json().encode() + b"\n")
            process.stdin.close()
            for line in process.stdout:
                with suppress(ValidationError):  # what a library printed
                    self._take(Report.model_validate_json(line))
            process.wait()
        self.progress()
        if (code := self._process.wait()) and not (progress.error or self._is_cancelled):
            progress.error = (
                f"the job stopped unexpectedly (status {code}), perhaps for lack of memory. "
                "The app's terminal may say more."
            )
        progress.state = "failed" if progress.error else "cancelled" if code else "done"

    def _take(self, report: Report) -> None:
        progress = self._progress
        if report.step:
            progress.step, progress.done, progress.total = report.step
        if report.note:
            progress.notes.append(report.note)
        progress.error = report.error or progress.error
        progress.model = report.model or progress.model


def _give_way(process: int) -> None:
    """The line gets the CPU first, and if memory runs out it is the job that ends."""
    with suppress(OSError, AttributeError):
        ours = os.getpriority(os.PRIO_PROCESS, 0)
        os.setpriority(os.PRIO_PROCESS, process, min(19, ours + NICENESS))
    with suppress(OSError):
        Path(f"/proc/{process}/oom_score_adj").write_text("1000")


class Reporter:
    """The job's end of the pipe."""

    def __init__(self, out: IO[str]) -> None:
        self._out, self._due, self._lock = out, 0.0, threading.Lock()
        threading.Thread(target=self._end_with_the_service, daemon=True).start()

    def send(self, report: Report) -> None:
        with self._lock:
            print(report.model_dump_json(exclude_none=True), file=self._out, flush=True)

    def _end_with_the_service(self) -> None:
        """Which may be killed. Writing then fails, on every system."""
        with suppress(OSError):
            while True:
                time.sleep(1)
                self.send(Report())
        os._exit(1)

    def note(self, text: str) -> None:
        self.send(Report(note=legible(text)))

    def step(self, title: str, done: int, total: int | None) -> None:
        if done in (0, total) or time.monotonic() > self._due:
            self._due = time.monotonic() + 0.2
            self.send(Report(step=(title, done, total)))
