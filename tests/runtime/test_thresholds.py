import numpy as np
import pytest

from dht import DHTError
from dht.runtime.manifest import Limits, Part
from dht.runtime.thresholds import fit_thresholds, parts_to_show, upper_bound

WORLDS = {  # defect scores
    "normal": lambda rng, n: rng.normal(2, 2, n),
    "long tail": lambda rng, n: 5 - rng.exponential(2, n),
    "two kinds": lambda rng, n: rng.normal(np.where(rng.random(n) < 0.05, -2, 5), 1),
}


def fitted(limits=None, **scores):
    parts = [Part(label=name, score=score) for name, each in scores.items() for score in each]
    return fit_thresholds(parts, list(scores), "good", limits or Limits())


def test_what_a_sample_can_show():
    assert upper_bound(0, 60) == pytest.approx(1 - 0.05 ** (1 / 60))
    assert upper_bound(2, 100) == pytest.approx(0.0616, abs=1e-4)
    assert parts_to_show(0.01) == 299
    assert upper_bound(0, 299) <= 0.01 < upper_bound(0, 298)


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("parts", [20, 60, 400])
def test_the_bound_covers_as_often_as_it_says(world, parts):
    rng, rates, covered = np.random.default_rng(0), [], []
    future = np.sort(WORLDS[world](rng, 200_000))
    for _ in range(600):
        seen = WORLDS[world](rng, parts)
        below = fitted(good=rng.normal(-3, 1, 30), pit=seen).pass_below
        rates.append(np.searchsorted(future, below) / len(future))
        covered.append(rates[-1] <= upper_bound(int((seen < below).sum()), parts))
    assert np.mean(covered) >= 0.93  # 95%, less two standard errors of this simulation
    if parts >= 99 or world != "two kinds":  # few parts cannot reveal a kind that none of them is
        assert np.mean(rates) <= 0.01 + 3 * np.std(rates) / len(rates) ** 0.5


def test_with_few_defects_the_threshold_is_below_them_all():
    assert fitted(good=[-9] * 50, pit=[-1, -1, 0.5, 2, 3, 3]).pass_below < -3


def test_with_many_defects_no_more_is_held_back_than_the_limit_needs():
    scores = np.linspace(-5, 5, 999)
    thresholds = fitted(Limits(max_escape=0.05), good=scores, pit=scores)
    assert thresholds.pass_below == scores[49]
    assert thresholds.reject_above == scores[-10]


def test_a_rare_class_is_not_hidden_by_a_common_one():
    scores = {
        "good": np.linspace(-9, 0, 99),
        "pit": np.full(5000, 4),
        "crack": np.linspace(-3, 3, 199),
    }
    assert fitted(**scores).pass_below == scores["crack"][1]
    assert fitted(Limits(max_escape_of={"crack": 0.001}), **scores).pass_below < -3


def test_without_a_held_out_defect_nothing_passes():
    assert fitted(good=[-5] * 50, pit=[]).pass_below is None


def test_limits_change_without_retraining_and_leave_a_history(model):
    strict = model.with_limits(max_escape=1e-9, max_escape_of={"PIT": 0.5}).with_limits(
        max_novelty=2
    )
    first, _, last = strict.manifest.thresholds
    assert first == model.manifest.thresholds[0]
    assert last.limits == Limits(max_escape=1e-9, max_escape_of={"pit": 0.5}, max_novelty=2)
    assert last.pass_below < first.pass_below
    for limits, cause in (
        ({"max_escape": 2}, "less than 1"),
        ({"max_escape_of": {"dent": 0.1}}, "no class 'dent'"),
    ):
        with pytest.raises(DHTError, match=cause):
            model.with_limits(**limits)
