import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dht.data.splits import folds, hold_out

ROWS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 30)), min_size=1, max_size=120)


def keeps_groups_and_classes(held, labels, groups):
    return not set(groups[held]) & set(groups[~held]) and set(labels[~held]) == set(labels)


@given(ROWS, st.floats(0.05, 0.95), st.integers(0, 99))
def test_a_hold_out_respects_groups_and_repeats(rows, fraction, seed):
    labels, groups = np.array(rows).T
    held = hold_out(labels, groups, fraction, seed)
    assert keeps_groups_and_classes(held, labels, groups)
    assert (held == hold_out(labels, groups, fraction, seed)).all()


@given(ROWS, st.integers(0, 99))
def test_folds_are_disjoint_and_respect_groups(rows, seed):
    labels, groups = np.array(rows).T
    held = folds(labels, groups, 5, seed)
    assert held.sum(1).max() <= 1
    assert all(keeps_groups_and_classes(fold, labels, groups) for fold in held.T)


def test_splits_are_stratified():
    labels, groups = np.repeat([0, 1, 2], [300, 50, 10]), np.arange(360)
    assert np.bincount(labels[hold_out(labels, groups, 0.3, 0)]).tolist() == [90, 15, 3]
    assert [np.bincount(labels[fold]).tolist() for fold in folds(labels, groups, 5, 0).T] == [
        [60, 10, 2]
    ] * 5
    assert (hold_out(labels, groups, 0.3, 0) != hold_out(labels, groups, 0.3, 1)).any()
