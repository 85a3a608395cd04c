"""Checks on a data set that need no model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dht.data import copies
from dht.data.preprocess import DEPTH_WORDS
from dht.data.survey import Picture

IMBALANCE = 10  # largest class over smallest
SHORTCUT = 0.1  # the share of the way from chance to a perfect score that a shortcut must go
PROPERTIES: dict[str, Callable[[Picture], object]] = {
    "file format": lambda p: p.sample.path.suffix.lower().replace("jpeg", "jpg").replace("ff", "f"),
    "image size": lambda p: f"{p.width}x{p.height}",
    "bit depth": lambda p: p.depth,
    "colour mode": lambda p: "colour" if p.channels == 3 else "grey",
}

UNLIT, FLAT = 0.25, 0.1  # of the other good images' brightest value, and of their range of values
MOST_DEAD = 0.2  # of the good images


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    files: list[list[str]] = field(default_factory=list)  # those that belong together, in a list


def quick_checks(
    pictures: Sequence[Picture], parts: np.ndarray, broken: list[str]
) -> list[Finding]:
    """`parts` numbers the first of `pictures`, those trained on; the rest are tested on."""
    return [
        *(Finding("broken", message) for message in broken),
        *_copies(pictures, parts),
        *_leaks(pictures, len(parts)),
        *_depths(pictures),
        *_blanks(pictures),
        *_imbalance(pictures),
        *_shortcuts(pictures),
    ]


def left_out(images: Sequence[Path]) -> list[Finding]:
    message = f"Images without a label, which are left out: {len(images)}. Label or remove them."
    return [Finding("unlabelled", message, [[str(image)] for image in images])] if images else []


def dead_frames(goods: Sequence[Picture]) -> tuple[set[str], list[Finding]]:
    """The digests of good images that show next to nothing beside the others, as when a lamp failed
    or glared. Two such would vouch for each other in any held-out check."""
    if len(goods) < 5:
        return set(), []
    highs, spans = np.array([(each.high, each.high - each.low) for each in goods]).T
    is_dead = spans < FLAT * np.quantile(spans, MOST_DEAD, method="higher")
    if min(each.low for each in goods) >= 0:  # or else the values are no amounts of light
        is_dead |= highs < UNLIT * np.quantile(highs, MOST_DEAD, method="higher")
    dead = [[goods[row]] for row in np.flatnonzero(is_dead).tolist()]
    message = "Good images that are unlit or blank beside the others, and are left out: {}."
    return {each.digest for (each,) in dead}, list(_found("unlit", dead, message))


def _found(kind: str, sets: Sequence[Sequence[Picture]], message: str) -> Iterator[Finding]:
    if sets:
        files = [[str(picture.sample.path) for picture in each] for each in sets]
        yield Finding(kind, message.format(len(sets)), files)


def _sets(pictures: Sequence[Picture], keys: Sequence[object]) -> list[list[Picture]]:
    by_key = defaultdict(list)
    for picture, key in zip(pictures, keys, strict=False):
        by_key[key].append(picture)
    return [each for each in by_key.values() if len(each) > 1]


def _copies(pictures: Sequence[Picture], parts: np.ndarray) -> Iterator[Finding]:
    exact = _sets(pictures, [picture.digest for picture in pictures])
    torn = [each for each in exact if len({p.sample.label for p in each}) > 1]
    near = [
        each
        for each in _sets(pictures, parts.tolist())
        if len({p.digest for p in each if p.sample.group is None}) > 1
    ]
    yield from _found("conflict", torn, "Pictures under two labels: {}. Keep the right label.")
    yield from _found("copy", exact, "Sets of exact copies: {}. Each counts as one part.")
    yield from _found("near_copy", near, "Sets of near copies: {}. Each counts as one part.")


def _leaks(pictures: Sequence[Picture], trained: int) -> Iterator[Finding]:
    train, test = pictures[:trained], pictures[trained:]
    if not (train and test):
        return
    by_digest = {picture.digest: picture for picture in train}
    by_group = {p.sample.group: p for p in train if p.sample.group is not None}
    twins = [by_digest.get(p.digest) or by_group.get(p.sample.group or "") for p in test]
    if not all(twins):
        for row, twin in copies.twins(train, test).items():
            twins[row] = twins[row] or train[twin]
    yield from _found(
        "leak",
        [[twin, picture] for twin, picture in zip(twins, test, strict=True) if twin],
        "Test images whose part or copy is also trained on: {}. The test figures are too kind.",
    )


def _depths(pictures: Sequence[Picture]) -> Iterator[Finding]:
    ((usual, _),) = Counter(picture.depth for picture in pictures).most_common(1)
    others = [[picture] for picture in pictures if picture.depth != usual]
    message = f"Images that are not {DEPTH_WORDS[usual]} like the rest: {{}}. Save them all alike."
    yield from _found("depth", others, message)


def _blanks(pictures: Sequence[Picture]) -> Iterator[Finding]:
    blank = [[picture] for picture in pictures if not np.ptp(picture.thumbnail)]
    yield from _found("blank", blank, "Blank frames: {}. Remove them unless parts look so.")


def _imbalance(pictures: Sequence[Picture]) -> Iterator[Finding]:
    counts = Counter(picture.sample.label for picture in pictures).most_common()
    (common, most), (rare, fewest) = counts[0], counts[-1]
    if most >= IMBALANCE * fewest:
        yield Finding(
            "imbalance",
            f"'{common}' has {most} images and '{rare}' {fewest}. Classes are weighted equally, "
            f"but more images of '{rare}' would help most.",
        )


def _shortcuts(pictures: Sequence[Picture]) -> Iterator[Finding]:
    """Guesses each picture's class from one property of the other files."""
    classes, labels = np.unique([picture.sample.label for picture in pictures], return_inverse=True)
    sizes, chance = np.bincount(labels), 1 / len(classes)
    noise = 3 * np.sqrt((0.25 / sizes).sum()) / len(classes)
    for name, of in PROPERTIES.items():
        values, value = np.unique([str(of(picture)) for picture in pictures], return_inverse=True)
        counts = np.zeros((len(values), len(classes)))
        np.add.at(counts, (value, labels), 1)
        shares = (counts[value] - np.eye(len(classes))[labels]) / np.maximum(
            sizes - np.eye(len(classes))[labels], 1
        )
        best = shares == shares.max(1, keepdims=True)
        hits = best[np.arange(len(labels)), labels] / best.sum(1)
        score = np.mean(np.bincount(labels, hits) / sizes)
        if len(values) > 1 and score - chance > max(SHORTCUT * (1 - chance), noise):
            yield Finding(
                "shortcut",
                f"The {name} alone predicts the class ({score:.0%} balanced accuracy; chance is "
                f"{chance:.0%}). A model may learn that instead. Save all classes alike.",
            )
