"""The process in which one job of `dht app` runs. Only here may the app's work import torch."""

import os
import signal
import sys
from dataclasses import replace
from functools import cache

from dht import __version__
from dht.app.workbench import comparing, features, likeness
from dht.app.workbench.held_out import HeldOutScores
from dht.app.workbench.images import Images
from dht.app.workbench.jobs import Report, Reporter, Task
from dht.app.workbench.judging import carried_over
from dht.app.workbench.versions import Versions
from dht.app.workbench.workbench import has_torch
from dht.core import progress, storage
from dht.core.parallel import limit_spinning
from dht.core.sample import Dataset
from dht.data.layouts import contents, one_spelling
from dht.data.readers import app_labels, roboflow
from dht.line.worker import cause_of, report
from dht.runtime import engines
from dht.store.corrections import corrections
from dht.store.records import legible


def _network(height: int, width: int) -> features.Network:
    from dht.models.backbones.dht import create_model
    from dht.models.extractor import FeatureExtractor
    from dht.training.graphs import trace

    extractor = FeatureExtractor(create_model("nano", pretrained=True), 3, with_patches=False)
    graph = trace(extractor, (1, height, width, 3), "tile", ["cells"])
    engine = engines.compile_graph(graph, "throughput")
    return lambda canvas: engine(canvas[None])[0][0]


def _group(task: Task) -> None:
    network = features.Describer(f"nano-{__version__}", cache(_network))
    images = Images(task.root)
    try:
        likeness.arrange(images, network if has_torch() else features.TEXTURE)
    except ImportError:  # torch is there, and does not load
        likeness.arrange(images, features.TEXTURE)


def _dataset(task: Task) -> Dataset:
    """What `dht train` reads from the folder, less anything that lies outside it."""
    dataset = contents(task.root).with_entries(app_labels.read(task.root))
    return replace(dataset, samples=roboflow.grouped(one_spelling(dataset.samples)))


def _train(task: Task) -> int:
    with progress.busy("Loading the training code"):
        from dht.training import pipeline

    versions, outcome = Versions(task.root), pipeline.run(_dataset(task), task.options)
    held = HeldOutScores.of_training(task.root, outcome.validation, outcome.test, outcome.findings)
    model = outcome.model
    for newest in versions.all()[:1]:  # as it is now: limits can be tightened during a training
        model = carried_over(versions.model(newest.number), model)
    with progress.busy("Saving the model"):
        return versions.add(model, held, task.by, "trained").number


def _compare(task: Task) -> None:
    versions, (old, new) = Versions(task.root), task.models
    log = task.options.corrections
    answered = corrections(log, task.options.products) if log else ()
    samples = one_spelling([*_dataset(task).samples, *answered])
    result = comparing.compare(versions, old, new, samples).model_dump_json()
    storage.write(versions.file(new).with_name(comparing.file_name(old)), result.encode())


def run(task: Task, reporter: Reporter) -> None:
    work = {"likeness": _group, "train": _train, "compare": _compare}[task.kind]
    try:
        with progress.sent_to(reporter):
            reporter.send(Report(model=work(task)))
    except Exception as error:
        report(f"A job failed: {cause_of(error)}", error)
        reporter.send(Report(error=legible(cause_of(error))))


if __name__ == "__main__":
    limit_spinning()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the service, which ends its jobs
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    asked = Task.model_validate_json(sys.stdin.buffer.read())
    run(asked, Reporter(sys.stdout))
    os._exit(0)  # all is saved, and the reporter's thread may hold the output's lock
