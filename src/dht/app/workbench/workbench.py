"""All that `dht app` holds for one folder."""

import importlib.util
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dht.app.workbench import likeness
from dht.app.workbench.browsing import Browser
from dht.app.workbench.errors import ConflictError
from dht.app.workbench.jobs import Job, Kind, Progress, Task
from dht.app.workbench.journal import Journal
from dht.app.workbench.labels import Labels
from dht.app.workbench.likeness import Likeness
from dht.app.workbench.releasing import Line
from dht.app.workbench.suggestions import suggest
from dht.app.workbench.versions import HOME, Versions
from dht.core import storage
from dht.core.errors import DHTError
from dht.core.options import Options
from dht.line.inspector import Inspector
from dht.runtime import engines
from dht.store.files import Stamp
from dht.store.log import Log

LINE_MODEL, LOG = "line.dht", Path(HOME, "inspections.sqlite")  # in the folder, by default
NO_TORCH = (
    "This PC has no torch, so it cannot train. Install dht-vision in full, or train on another PC "
    "and add the model file on the Release screen."
)


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


class Workbench:
    def __init__(self, labels: Labels, line: Line) -> None:
        self.root, self.labels, self.line = labels.root, labels, line
        self.versions, self.inspector = line.versions, line.inspector
        self.jobs: dict[Kind, Job] = {}  # the last of each kind
        self._browser: Browser | None = None
        self._grouping: Stamp | None = None
        self._browsing, self._starting = threading.Lock(), threading.Lock()

    def browser(self) -> Browser:
        """Suggestions are worked out again after each change of the labels or of the groups."""
        with self._browsing:
            state, last = self.labels.state, self._browser
            stamp = Stamp.of(likeness.file_of(self.root))
            if last and last.state.images is state.images and stamp in (self._grouping, None):
                if last.state is state:
                    return last
                known = last.likeness
            else:
                known, self._grouping = Likeness.read(state.images), stamp
                state.images.sizes = known.sizes
            self._browser = Browser(state, known, suggest(known, state.codes))
            return self._browser

    def with_answers(self, options: Options) -> Options:
        """Those in the log for the line's own product, where it has been in service."""
        log, own = self.inspector.log, self.line.path.stem
        products = (own,) if own in log.releases.products() else ()
        return options.model_copy(update={"corrections": log.db.path, "products": products})

    def start(self, task: Task) -> Job:
        with self._starting:
            if (running := self.jobs.get(task.kind)) and running.is_running:
                if task.kind != "likeness":
                    raise ConflictError("such a job is running already. Wait for it, or cancel it.")
                running.cancel()
            job = self.jobs[task.kind] = Job(task)
            return job

    def progress(self, kind: Kind) -> Progress | None:
        return job.progress() if (job := self.jobs.get(kind)) else None

    def group_images(self) -> None:
        self.start(Task(kind="likeness", root=self.root))

    def close(self) -> None:
        for job in self.jobs.values():
            job.cancel()


@contextmanager
def opened(
    folder: Path,
    model: Path | None = None,
    log: Path | None = None,
    golden: Path | None = None,
    *,
    keep_bytes: float = 1e9,
    sample: float = 0.01,
    engine: engines.Name = "auto",
    device: engines.Device = "auto",
) -> Iterator[Workbench]:
    if not folder.is_dir():
        raise DHTError(f"{folder} is not a folder. Name the one that holds your images.")
    root = folder.resolve()
    home = root / HOME
    for own in (home, *home.glob("*"), *([] if model else [root / LINE_MODEL])):
        if not own.resolve().is_relative_to(root):
            raise DHTError(f"{own} is a link out of the folder. Remove it.")
    storage.check_writable(home / "lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(home / "lock", timeout=0))
        except Timeout as error:
            raise DHTError(f"another `dht app` has {folder} open. Use that one.") from error
        labels = Labels(root, stack.enter_context(closing(Journal(home / "steps.sqlite"))))
        store = stack.enter_context(closing(Log(log or root / LOG, keep_bytes)))
        inspector, versions = Inspector(store, sample=sample), Versions(root, engine, device)
        path = (model or root / LINE_MODEL).absolute()
        line = Line(inspector, versions, path, golden, engine, device)
        yield stack.enter_context(closing(Workbench(labels, line)))
