"""How many actions it takes to get from an unsorted folder to an accurate model.

python -m benchmarks.workbench_labelling [CASE] [--actions 60] [--seed 0]

The case's training images are copied under shuffled numbers. A scripted user goes down the Label
screen's groups as they are first shown, selects each, deselects the images that are not of its
commonest class, and labels the rest. That counts as one action, and each image deselected as one
more. It passes over a group that would cost more than it has left, and stops after one pass. The
app then trains with its defaults, and the model is scored once on the case's test rows.
"""

import argparse
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

import dht
from benchmarks import suite
from benchmarks.workbench import running

KEPT = 2  # a user who must deselect more than 1 image in 2 leaves the group alone


def hidden(samples, folder, seed):
    """The true label of each new name."""
    folder.mkdir()
    truth = {}
    for number, row in enumerate(np.random.default_rng(seed).permutation(len(samples))):
        name = f"{number:05}{samples[row].path.suffix}"
        shutil.copyfile(samples[row].path, folder / name)
        truth[name] = samples[row].label
    return truth


def label(app, truth, budget):
    """Returns the selections made, and the images deselected."""
    selections = deselected = 0
    for group in app.get("groups"):
        shown = {image["id"]: truth[image["name"]] for image in group["images"]}
        ((name, count),) = Counter(shown.values()).most_common(1)
        others = len(shown) - count
        if others * KEPT < len(shown) and selections + deselected + 1 + others <= budget:
            app.post("labels", label=name, images=[id for id in shown if shown[id] == name])
            selections, deselected = selections + 1, deselected + others
    return selections, deselected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="?", default="neu")
    parser.add_argument("--actions", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    train, test = suite.sides(suite.load(asked.case))
    with tempfile.TemporaryDirectory() as scratch:
        truth = hidden(train, folder := Path(scratch, "images"), asked.seed)
        with running(folder) as app:
            app.wait_for_groups()
            selections, deselected = label(app, truth, asked.actions)
            overview = app.get("labels")
            offered = [
                i for g in app.get("groups", view="suggested", each=5000) for i in g["images"]
            ]
            number = app.train()["model"]
            (path := Path(scratch, "model.dht")).write_bytes(
                app.client.get(f"models/{number}/file").content
            )
        results = dht.load(path).predict([sample.path for sample in test])
    right = sum(result.label == sample.label for result, sample in zip(results, test, strict=True))
    suggested = [
        each["suggestion"] == truth[each["name"]] for each in offered if each["suggestion"]
    ]
    print(
        f"{asked.case}: {selections + deselected} actions ({selections} selections, {deselected} "
        f"deselected) labelled {len(train) - overview['unlabelled']:,} of {len(train):,} images.\n"
        f"Of the other {overview['unlabelled']:,}, {len(suggested):,} then had a suggestion, and "
        f"{sum(suggested):,} of those were right.\n"
        f"Test rows: {right} of {len(test)} right ({right / len(test):.1%})."
    )


if __name__ == "__main__":
    main()
