"""Seeded, stratified splits that keep each group on one side."""

import numpy as np


def _tally(labels: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's group as a number, and the samples in each (group, class)."""
    labels, groups = (np.unique(values, return_inverse=True)[1] for values in (labels, groups))
    counts = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(counts, (groups, labels), 1)
    return groups, counts


def hold_out(labels: np.ndarray, groups: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """A mask of about `fraction` of each class. Every class keeps a group to train on."""
    groups, counts = _tally(labels, groups)
    total = counts.sum(0)
    wanted, taken = np.maximum(total * fraction, 0.51), np.zeros_like(total)
    held = np.zeros(len(counts), bool)
    for group in np.random.default_rng(seed).permutation(len(counts)):
        after = taken + counts[group]
        is_closer = (np.abs(after - wanted) / total).sum() < (np.abs(taken - wanted) / total).sum()
        if is_closer and (after < total).all():
            held[group], taken = True, after
    return held[groups]


def folds(labels: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """(samples, folds): True where a fold validates on the sample, and so does not train on it.

    A group whose removal would leave a class with nothing to learn from is in no fold.
    """
    groups, counts = _tally(labels, groups)
    total = counts.sum(0)
    shares, taken = counts / total, np.zeros((count, len(total)))
    held = np.zeros((len(counts), count), bool)
    order = np.random.default_rng(seed).permutation(len(counts))
    for group in order[np.argsort(-np.log2(counts[order].sum(1)).round(), kind="stable")]:
        for fold in np.lexsort((taken.sum(1), taken / total @ shares[group])):
            if (taken[fold] + counts[group] < total).all():
                held[group, fold] = True
                taken[fold] += counts[group]
                break
    return held[groups][:, held.any(0)]
