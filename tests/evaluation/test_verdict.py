import pytest

from dht.data.audit import Finding
from dht.evaluation import wording
from dht.evaluation.evaluation import decisive
from dht.runtime.outlook import outlook

GOOD, PITS = (40, "good", "good", "pass"), (100, "pit", "pit", "reject")
SCRATCHES = (10, "scratch", "scratch", "reject")
SOUND = GOOD, PITS, SCRATCHES


def test_enough_parts_all_sorted_are_fit(model_of, evaluation_of):
    model = model_of()
    verdict = evaluation_of(model, *SOUND).verdict
    assert wording.headline(verdict).startswith("Fit. Escapes and overkill are within their limits")
    assert wording.provisional(model.manifest) is None


@pytest.mark.parametrize(
    ("groups", "status", "cause"),
    [
        ([*SOUND, (2, "scratch", "good", "pass")], "not fit", "2 of 12 'scratch' parts (16.7%)"),
        ([*SOUND, (1, "dent", "good", "pass")], "not fit", "was not taught"),
        (
            [*SOUND, (1, "dent", "good", "pass"), (40, "dent", "anomaly", "reject")],
            "provisional",
            "1 of 41 'dent' parts",
        ),
        ([*SOUND, (27, "good", "pit", "reject")], "not fit", "27 of 67 good parts (40.3%)"),
        ([*SOUND, (5, "good", "pit", "reject")], "provisional", "perhaps by chance"),
        ([*SOUND, (60, "good", "good", "review")], "not fit", "Only 40.0% of good images pass"),
        ([PITS, SCRATCHES], "not fit", "No good part was tested"),
        ([PITS, SCRATCHES, (9, "good", None, "error")], "not fit", "No good part was tested"),
        ([GOOD], "provisional", "No defective part was tested"),
        ([GOOD, PITS], "provisional", "the escape limit of 'scratch'"),
        ([GOOD, SCRATCHES], "provisional", "at least 29 defective parts"),
        ([(8, *GOOD[1:]), PITS, SCRATCHES], "provisional", "8 good parts cannot show the overkill"),
        ([*SOUND, (1, "pit", None, "error")], "provisional", "1 image could not be scored"),
        ([*SOUND, (200, "pit", None, "error")], "not fit", "200 images could not be scored"),
    ],
)
def test_one_fault_is_the_first_cause(model_of, evaluation_of, groups, status, cause):
    verdict = evaluation_of(model_of(), *groups).verdict
    assert verdict["status"] == status
    assert cause in verdict["causes"][0]


def test_a_class_answers_to_its_own_limit(model_of, evaluation_of):
    held, groups = {"good": 40, "pit": 120, "scratch": 30}, [*SOUND, (3, "pit", "good", "pass")]
    assert evaluation_of(model_of(held), *groups).verdict["status"] == "fit"
    verdict = evaluation_of(model_of(held, max_escape_of={"pit": 0.01}), *groups).verdict
    assert verdict["status"] == "not fit" and "over the limit of 1%" in verdict["causes"][0]

    lenient = model_of(max_escape_of={"pit": 0.5})
    groups = *SOUND, (20, *SCRATCHES[1:]), (30, "pit", "good", "pass")
    assert evaluation_of(lenient, *groups).verdict["status"] == "fit"


@pytest.mark.parametrize(
    ("facts", "cause"), [({"trained_on": 1}, "were trained on"), ({"leaked": 1}, "The test leaks")]
)
def test_images_that_flatter_come_before_what_they_show(model_of, evaluation_of, facts, cause):
    verdict = evaluation_of(model_of(), *SOUND, (5, "scratch", "good", "pass"), **facts).verdict
    assert verdict["status"] == "not fit"
    assert cause in verdict["causes"][0] and "'scratch'" in verdict["causes"][1]


def test_a_leaked_test_gives_way_to_the_cross_validation(model_of, evaluation_of):
    validation = evaluation_of(model_of(), *SOUND, scope="5-fold cross-validation")
    test, leak = evaluation_of(model_of(), *SOUND), Finding("leak", "", [["a.png", "a.jpg"]])
    assert decisive(validation, test, []).scope == "the test split"
    assert decisive(validation, test, [Finding("broken", "x")]).verdict["status"] == "provisional"
    shown = decisive(validation, test, [leak])
    assert (shown.scope, shown.verdict["status"]) == (validation.scope, "not fit")
    assert "cross-validation instead" in shown.verdict["causes"][0]


@pytest.mark.parametrize(
    ("held", "said"),
    [
        ({"good": 40}, ["supports no escape rate", "needs 29 defective parts"]),
        ({"good": 40, "pit": 10}, ["at most 25.9%", "needs 19 more defective parts"]),
        ({"good": 40, "pit": 26, "scratch": 1}, ["8 more defective parts, of 'scratch'."]),
        ({"good": 40, "pit": 40, "scratch": 8}, ["needs 1 more defective part, of 'scratch'."]),
    ],
)
def test_a_provisional_model_says_what_it_lacks(model_of, evaluation_of, held, said):
    model = model_of(held)
    sentence = wording.provisional(model.manifest)
    assert all(each in sentence for each in said)
    verdict = evaluation_of(model, GOOD, (100, "pit", "anomaly", "reject")).verdict
    assert (verdict["status"], wording.headline(verdict)) == ("provisional", sentence)


def test_an_earlier_release_held_out_parts_and_not_images(small_model):
    assert "62.5% of good parts passed." in wording.promise(small_model.manifest)


def test_many_causes_are_cut_short_but_still_say_provisional(model_of, evaluation_of):
    model, escapes = model_of({"good": 40}), [(1, f"kind {n}", "good", "pass") for n in range(9)]
    said = wording.other_causes(evaluation_of(model, GOOD, *escapes).verdict)
    assert said[5:] == [wording.provisional(model.manifest), "And 3 more causes."]


def test_without_a_good_class_nothing_is_fit(model_of, evaluation_of):
    model = model_of({"pit": 30, "scratch": 30})
    assert outlook(model.manifest) is wording.provisional(model.manifest) is None
    assert evaluation_of(model, PITS, SCRATCHES).verdict["status"] == "provisional"
    assert evaluation_of(model, (9, "pit", "scratch", "reject")).verdict["status"] == "not fit"


def test_good_parts_alone_lead_with_the_pass_rate(model_of, evaluation_of):
    model = model_of({"good": 40})
    figures = evaluation_of(model, GOOD, (5, "dent", "anomaly", "reject")).metrics
    _, passed, escapes, _, auroc = wording.results(figures, model.manifest)
    assert passed == "100.0% of good images passed."
    assert escapes.startswith("0 of 5 defective parts escaped") and auroc.startswith("AUROC 100.0%")
