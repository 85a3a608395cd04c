from types import SimpleNamespace as Simple

import numpy as np
import pytest

from dht import DHTError
from dht.core.statistics import parts_to_resolve, parts_to_show, upper_bound
from dht.runtime.manifest import Limits
from dht.runtime.outlook import outlook
from dht.runtime.thresholds import fit_thresholds

WORLDS = {  # defect scores
    "normal": lambda rng, n: rng.normal(2, 2, n),
    "long tail": lambda rng, n: 5 - rng.exponential(2, n),
    "two kinds": lambda rng, n: rng.normal(np.where(rng.random(n) < 0.05, -2, 5), 1),
}
STRICT = Limits(strict=True)


def fitted(limits=None, lone=None, **scores):
    held_out = [
        Simple(label=name, part=part, scores=Simple(defect_score=x, label="x" if x > 0 else "good"))
        for name, each in scores.items()
        for part, x in enumerate(each)
    ]
    known = {"classes": list(scores), "held_out": held_out, "least_lone_defect": lone}
    return fit_thresholds(Simple(good="good", has_anomaly_model=True, **known), limits or Limits())


def test_what_a_sample_can_show():
    assert upper_bound(0, 60) == pytest.approx(1 - 0.05 ** (1 / 60))
    assert upper_bound(2, 100) == pytest.approx(0.0616, abs=1e-4)
    assert (parts_to_show(0.01), parts_to_resolve(0.01)) == (299, 99)
    assert upper_bound(0, 299) <= 0.01 < upper_bound(0, 298)


@pytest.mark.parametrize("limits", [Limits(), STRICT], ids=["default", "strict"])
@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("parts", [20, 60, 400])
def test_the_bound_covers_as_often_as_it_says(world, parts, limits):
    """What a model claims is its limit or, while it is provisional, what n parts can resolve."""
    rng, rates, covered = np.random.default_rng(0), [], []
    future = np.sort(WORLDS[world](rng, 200_000))
    for _ in range(600):
        seen = WORLDS[world](rng, parts)
        below = fitted(limits, good=rng.normal(-3, 1, 30), pit=seen).pass_below
        rates.append(np.searchsorted(future, below) / len(future))
        covered.append(rates[-1] <= upper_bound(int((seen < below).sum()), parts))
    assert np.mean(covered) >= 0.93  # 95%, less two standard errors of this simulation
    claimed = max(limits.max_escape, 1 / (parts + 1))
    assert np.mean(rates) <= claimed + 3 * np.std(rates) / len(rates) ** 0.5


def test_with_few_defects_a_part_passes_only_clearly_below_them_all():
    scores = {"good": np.linspace(-6, -4, 50), "pit": [-1, -1, 0.5, 2, 3, 3]}
    assert -4 < fitted(**scores).pass_below < -1.5
    assert fitted(STRICT, **scores).pass_below < -4
    assert fitted(lone=-3.5, **scores).pass_below < -3.7


def test_defects_that_score_like_typical_good_parts_get_the_strict_threshold():
    scores = {"good": np.linspace(-6, -2, 200), "pit": [-4.2, -3, 0, 1, 2, 3]}
    assert fitted(**scores).pass_below == fitted(STRICT, **scores).pass_below < -6


def test_no_known_defect_passes_a_provisional_model():
    scores = {"good": np.linspace(-9, -6, 99), "pit": np.linspace(-3, 3, 298)}
    assert fitted(**scores).pass_below < -3.5
    assert fitted(STRICT, **scores).pass_below <= scores["pit"][1]


def test_one_more_label_costs_passes_only_if_it_looks_good():
    good, rng = np.linspace(-6, -1, 60), np.random.default_rng(0)
    for count in range(1, 120):
        assert np.mean(good < fitted(good=good, pit=rng.uniform(0.5, 6, count)).pass_below) > 0.95
    assert fitted(good=good, pit=[4, 5, -4]).pass_below < -4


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
    assert fitted(Limits(max_escape_of={"crack": 0.001}, strict=True), **scores).pass_below < -3


def test_without_a_held_out_defect_a_given_limit_passes_nothing():
    assert fitted(STRICT, good=[-5] * 50, pit=[]).pass_below is None
    assert fitted(good=[-5] * 50).pass_below > -5


def test_the_outlook_is_the_validations_own(model):
    figures, validation = outlook(model.manifest), model.manifest.metrics["validation"]
    assert (figures.good_passed, figures.escapes) == (
        validation["good_passed"],
        validation["escapes"],
    )
    assert (figures.provisional, figures.defects_needed) == (True, 299 - 48)
    assert not outlook(model.with_limits(max_escape=0.1).manifest).provisional
    assert outlook(model.with_limits(max_novelty=0.01).manifest).good_passed == 0


def test_limits_change_without_retraining_and_leave_a_history(model):
    strict = model.with_limits(max_escape=1e-9, max_escape_of={"PIT": 0.5}).with_limits(
        max_novelty=2
    )
    first, _, last = strict.manifest.thresholds
    assert first == model.manifest.thresholds[0]
    assert last.limits == Limits(
        max_escape=1e-9, max_escape_of={"pit": 0.5}, max_novelty=2, strict=True
    )
    assert last.pass_below < first.pass_below
    for limits, cause in (
        ({"max_escape": 2}, "less than 1"),
        ({"max_escape_of": {"dent": 0.1}}, "no class 'dent'"),
    ):
        with pytest.raises(DHTError, match=cause):
            model.with_limits(**limits)
