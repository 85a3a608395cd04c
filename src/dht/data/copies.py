"""Finds copies and repeat shots of one part, so that validation never sees a part twice."""

from collections.abc import Hashable, Iterable, Sequence

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dht.data.grain import Grains
from dht.data.survey import Picture

NEAR = 0.6  # the correlation of two fingerprints from which they show one part
SAME_GRAIN, SURE_GRAIN = 0.08, 0.85  # twice what chance gives; more than a fixture gives
OVER_USUAL = 2
SHOTS = 12  # of one part; pictures further down the list of the most alike are other parts
TO_COMPARE = SHOTS + 4  # pictures, from which some are surely of other parts
SHARED_PATTERNS = 16
NEIGHBOURS = 8  # kept for each picture, which bounds the work where all look alike
type Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # one picture, another, their correlation


def _detail(thumbnail: np.ndarray) -> np.ndarray:
    """Band-passed and evened out, so that exposure and shading do not count."""
    thumbnail = thumbnail - thumbnail.mean()
    thumbnail = thumbnail / (thumbnail.std() + 1e-20)
    band = cv2.GaussianBlur(thumbnail, (0, 0), 1) - cv2.GaussianBlur(thumbnail, (0, 0), 4)
    energy = cv2.GaussianBlur(band * band, (0, 0), 4)
    return (band / np.sqrt(energy + 0.1 * energy.mean() + 1e-12)).ravel()


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)


def fingerprints(pictures: Sequence[Picture]) -> np.ndarray:
    """What is particular to each picture: outlines and fixtures that many share are damped."""
    prints = np.stack([_detail(picture.thumbnail) for picture in pictures])
    prints = _unit(prints - prints.mean(0))
    if count := min(SHARED_PATTERNS, len(prints) // 20):
        some = prints[:: -(-len(prints) // 600)]
        energies, mixes = np.linalg.eigh(some @ some.T)
        energies = energies.clip(1e-9)
        patterns = _unit(mixes[:, -count:].T @ some)
        damping = 1 - np.sqrt(energies[-count - 1] / energies[-count:])
        prints = _unit(prints - (prints @ patterns.T * damping) @ patterns)
    return prints


def near_pairs(prints: np.ndarray, others: np.ndarray | None = None) -> Pairs:
    """Each print's closest among `others`, or else among the rest, where they are near."""
    found = []
    for start in range(0, len(prints), 512):
        alike = prints[start : start + 512] @ (prints if others is None else others).T
        if others is None:
            np.fill_diagonal(alike[:, start:], 0)
        rows = np.flatnonzero(alike.max(1) > NEAR)[:, None]
        keep = min(NEIGHBOURS, alike.shape[1])
        best = np.argpartition(alike[rows[:, 0]], -keep, axis=1)[:, -keep:]
        near = alike[rows, best] > NEAR
        found.append((rows.repeat(keep, 1)[near] + start, best[near], alike[rows, best][near]))
    one, other, alikeness = (np.concatenate(column) for column in zip(*found, strict=True))
    return one, other, alikeness


def _confirmed(
    grains: Grains, prints: np.ndarray, one: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """Which pairs share more grain than either does with pictures that merely look like it.

    Plain parts can share all that a fingerprint sees: an edge, a lamp's fall-off, roll marks.
    Parts in a fixture share some grain too.
    """
    usual = np.zeros(len(prints))
    ends = np.union1d(one, other).astype(int)
    for start in range(0, len(ends) if len(prints) >= TO_COMPARE else 0, 512):
        rows = ends[start : start + 512]
        ranks = range(SHOTS + 1, SHOTS + 4)
        peers = np.argpartition(-prints[rows] @ prints.T, ranks, axis=1)[:, ranks]
        alike = grains.alike(rows.repeat(len(ranks)), peers.ravel())
        usual[rows] = np.median(alike.reshape(peers.shape), 1)
    needed = np.maximum(SAME_GRAIN, OVER_USUAL * np.maximum(usual[one], usual[other]))
    return grains.alike(one, other) > np.minimum(needed, SURE_GRAIN)


def twins(train: Sequence[Picture], test: Sequence[Picture]) -> dict[int, int]:
    """For test pictures, by number, a training picture that shows the same part.

    Where the user has named the parts, only the very same shot overrules them.
    """
    pictures = [*train, *test]
    prints, grains = fingerprints(pictures), Grains(pictures)
    one, other, alikeness = near_pairs(prints[len(train) :], prints[: len(train)])
    near = (alikeness > 0.8) & np.array([test[row].sample.group is None for row in one], bool)
    near[near] = _confirmed(grains, prints, one[near] + len(train), other[near])
    found = dict(zip(one[near].tolist(), other[near].tolist(), strict=True))
    for row, twin in grains.outstanding(len(train)):
        if _is_lit_alike(test[row], train[twin]):
            found[row] = twin
    return found


def _is_lit_alike(one: Picture, other: Picture) -> bool:
    """To within what saving a picture again does: one 8-bit level."""
    apart = cv2.resize(one.thumbnail - other.thumbnail, (8, 8), interpolation=cv2.INTER_AREA)
    level = 1 if one.depth == "uint8" else (one.high - one.low) / 255
    return bool(np.sqrt(np.mean(apart**2)) <= level)


def _clusters(count: int, one: Iterable[int], other: Iterable[int]) -> np.ndarray:
    ends = np.fromiter(one, int), np.fromiter(other, int)
    links = coo_array((np.ones(len(ends[0])), ends), shape=(count, count))
    return connected_components(links, directed=False)[1]


def parts(pictures: Sequence[Picture]) -> np.ndarray:
    """Numbers each picture's part: by group, exact copies and, failing a group, near ones.

    Parts in a fixture all look alike. So where near copies would swallow much of a class, they
    must be nearer.
    """
    links, first = [], dict[Hashable, int]()
    for index, picture in enumerate(pictures):
        links.append((index, first.setdefault(("pixels", picture.digest), index)))
        if picture.sample.group is not None:
            links.append((index, first.setdefault(("group", picture.sample.group), index)))
    loose = np.array([i for i, picture in enumerate(pictures) if picture.sample.group is None])
    if len(loose):
        prints = fingerprints([pictures[index] for index in loose])
        grains = Grains([pictures[index] for index in loose])
        labels = np.array([pictures[index].sample.label for index in loose])
        for label in np.unique(labels):
            members = loose[labels == label]
            one, other, alikeness = near_pairs(prints[labels == label])
            rows = np.flatnonzero(labels == label)
            alikeness *= _confirmed(grains, prints, rows[one], rows[other])
            # A small class may be one part, where other pictures show what a fixture gives.
            largest = max(len(members) / 4, SHOTS if len(loose) >= TO_COMPARE else len(members) / 2)
            for least in (NEAR, 0.7, 0.8, 0.9, 0.97):
                near = alikeness > least
                if np.bincount(_clusters(len(members), one[near], other[near])).max() <= largest:
                    links += zip(members[one[near]], members[other[near]], strict=True)
                    break
    return _clusters(len(pictures), *zip(*links, strict=True))
