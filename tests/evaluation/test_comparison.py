import pytest

from dht.evaluation.comparison import Comparison

GOOD, PITS = (50, "good", "good", "pass"), (50, "pit", "pit", "reject")


@pytest.fixture
def compared(model_of, evaluation_of):
    def build(old, new, old_model=None, **facts):
        sides = (old_model or model_of(), old), (model_of(), new)
        return Comparison(*(evaluation_of(model, *groups, **facts) for model, groups in sides), 0)

    return build


def test_a_class_that_got_worse_is_not_hidden_by_a_gain(compared):
    old = GOOD, (50, "pit", "scratch", "reject"), (4, "scratch", "scratch", "reject")
    comparison = compared(old, [GOOD, PITS, (4, "scratch", "pit", "reject")])
    assert [row[1] for row in comparison.totals()] == ["accuracy", "51.9%", "96.2%"]
    assert comparison.verdict == "worse"
    assert list(comparison.causes()) == [
        "Mislabelled: 4 of 4 'scratch' parts, against 0 with the old model."
    ]
    assert [row[-1] for row in comparison.by_class()[1:]] == ["same", "better", "worse"]


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        ([GOOD, PITS], "same"),
        ([GOOD, (49, *PITS[1:]), (1, "pit", "scratch", "review")], "same"),
        ([GOOD, (49, *PITS[1:]), (1, "pit", "good", "pass")], "worse"),
        ([GOOD, (45, *PITS[1:]), (5, "pit", "pit", "review")], "worse"),
        ([(45, *GOOD[1:]), (5, "good", "good", "review"), PITS], "worse"),
        ([GOOD, (50, "pit", None, "error")], "worse"),
    ],
)
def test_a_change_counts_if_it_is_an_escape_or_beyond_chance(compared, new, verdict):
    assert compared([GOOD, PITS], new).verdict == verdict
    assert compared(new, [GOOD, PITS]).verdict == verdict.replace("worse", "better")


def test_small_losses_in_several_classes_add_up(compared):
    old = [(30, name, name, "reject") for name in ("pit", "scratch")]
    new = [
        (n, name, name, made) for _, name, *_ in old for n, made in ((27, "reject"), (3, "review"))
    ]
    assert list(compared(old, new).causes()) == [
        "Not rejected: 6 of 60 parts, against 0 with the old model."
    ]


def test_shots_of_one_part_count_once(compared):
    new = (6, "pit", "scratch", "reject"), (44, *PITS[1:])
    assert compared([PITS], new, parts=[0] * 6 + list(range(1, 45))).verdict == "same"


def test_each_model_spells_the_classes_its_own_way(compared, model_of):
    good = 50, "OK", "good", "pass"
    old = good, (50, "pit", "Pit", "reject")
    comparison = compared(old, [good, PITS], model_of({"good": 9, "Pit": 9}))
    assert (comparison.verdict, comparison.totals()[1][1]) == ("same", "100.0%")
