import csv
import io
import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
from helpers import FIXTURES, picture, save, write_set

import dht
from dht.cli import judging
from dht.cli.trained import announce
from dht.data.audit import Finding
from dht.data.layouts import find_samples
from dht.data.survey import survey
from dht.evaluation.comparison import compare_held_out
from dht.evaluation.evaluation import evaluate_pictures
from dht.evaluation.wording import provisional
from dht.runtime.manifest import Network


@pytest.fixture(scope="module")
def leaky(small_model, tmp_path_factory):
    """Of the 12 test images, one is a training image and one a JPEG of another."""
    root = tmp_path_factory.mktemp("leaky")
    write_set(root / "train", {"good": 4, "stain": 4})
    write_set(root / "test", {"Good": 6, "Stain": 4}, lambda k, n: picture(k.lower(), n), start=50)
    save(root / "test/Good/copy.png", picture("good", 0))
    save(root / "test/Stain/resaved.jpg", picture("stain", 0))
    trained, tested = (survey(find_samples(root / side).samples)[0] for side in ("train", "test"))
    model = small_model.with_manifest(trained_on=[each.digest for each in trained])
    return SimpleNamespace(root=root, model=model, trained=trained, tested=tested)


def test_evaluate_finds_resaved_copies_or_says_that_it_cannot(cli, leaky):
    leaky.model.save("m.dht")
    figures = dht.evaluate(leaky.model, leaky.root)
    assert (type(figures), figures["trained_on"], figures["leaked"]) == (dict, 1, 2)
    assert figures["verdict"]["status"] == "not fit"
    said = cli("evaluate", "m.dht", leaky.root / "test", "--report", "r.html").out
    assert said.startswith("Not fit. 1 of these images were trained on")
    assert "Only exact copies of training images could be looked for" in said
    assert said.splitlines()[0] in Path("r.html").read_text()


def test_evaluate_takes_a_plain_folder_of_good_parts(cli, tmp_path):
    save(tmp_path / "shift/1.png", picture("good", 50))
    said = cli("evaluate", FIXTURES / "format-1.dht", "shift", "--good-only", "--json").out
    assert json.loads(said)["good_images"] == 1


def test_compare_leaves_out_copies_and_exits_with_3_if_worse(leaky, small_model, tmp_path, capsys):
    old, new, report = (tmp_path / name for name in ("old.dht", "new.dht", "r.html"))
    lenient = small_model.manifest.thresholds[-1].model_copy(update={"pass_below": 0.0})
    small_model.with_manifest(thresholds=[lenient]).save(old)
    leaky.model.with_limits(max_escape=1e-9).save(new)
    with pytest.raises(typer.Exit) as stop:
        judging.compare(old, new, leaky.root, as_json=True, report=report)
    found = json.loads(capsys.readouterr().out)
    assert (stop.value.exit_code, found["verdict"]) == (3, "worse")
    assert (found["images"], found["left_out"]) == (10, 2)
    assert found["causes"][0].startswith("Not passed: 6 of 6 'good' parts")
    assert "The new model is worse." in report.read_text()
    with pytest.raises(dht.DHTError, match="Compare on new parts"):
        judging.compare(old, new, leaky.root / "train")


def test_training_compares_on_what_neither_model_saw(leaky, small_model):
    validation, test = (
        evaluate_pictures(small_model, p, "") for p in (leaky.trained, leaky.tested)
    )
    comparison = compare_held_out(leaky.model, validation, test, [])
    assert (len(comparison.new.samples), comparison.verdict) == (10, "same")
    leak = Finding("leak", "", [["0.png", str(leaky.root / "test/Stain/resaved.jpg")]])
    stranger = small_model.with_manifest(trained_on=[])
    assert compare_held_out(stranger, validation, test, [leak]).left_out == 1
    assert compare_held_out(leaky.model, validation, None, []) is None


def test_every_command_says_provisional_with_one_pass_rate(
    cli, model_of, evaluation_of, checks, capsys
):
    model = model_of({"good": 8, "pit": 10}, checks)
    model.save("m.dht")
    validation = evaluation_of(model, (8, "good", "good", "pass"), (10, "pit", "pit", "reject"))
    outcome = SimpleNamespace(model=model, validation=validation, test=None, findings=[])
    announce(outcome, Path("m.dht"), Path("r.html"), None)
    trained, info = capsys.readouterr().out, cli("info", "m.dht").out
    report = Path("r.html").read_text()
    for said in (trained, info, report, cli("thresholds", "m.dht").out):
        assert provisional(model.manifest) in said and "100.0% of good images passed" in said
        assert "8 good parts cannot show the overkill limit of 10%" in said
    for said in (trained, info, report):
        assert "dented.png" in said and "Add good parts." in said
        assert "from 96.0% to 88.0% at worst (15% darker: 22 of 25 images)" in said
        assert "from 0.0% to 5.0% at worst (blurred: 1 of 20 images)" in said
        assert "synthetic flaw caught 9 times in 10: none at 10% contrast, 8 px at 40%" in said
    assert trained.endswith("Add good parts.\n")
    facts = json.loads(cli("info", "m.dht", "--json").out)
    assert (facts["provisional"], facts["defects_needed"]) == (True, 19)
    assert facts["supported_escape_rate"] == pytest.approx(1 - 0.05**0.1)


def test_training_shows_a_leaked_test_but_does_not_rest_on_it(
    model_of, evaluation_of, tmp_path, capsys
):
    test = evaluation_of(model_of(), (9, "good", "good", "pass"))
    outcome = SimpleNamespace(
        model=test.model,
        validation=replace(test, scope="5-fold cross-validation"),
        test=test,
        findings=[Finding("leak", "", [["a.png", "a.jpg"]])],
    )
    announce(outcome, Path("m.dht"), tmp_path / "r.html", None)
    box, rest = (tmp_path / "r.html").read_text().split('"verdict bad">')[1].split("</section>", 1)
    said = capsys.readouterr().out
    assert said.startswith("Not fit. The test leaks") and "On 5-fold cross-validation" in box
    assert all("On the test split, which leaks" in each for each in (said, rest))


def test_info_of_good_parts_alone_on_another_backbone(cli, model_of):
    model_of({"good": 9}).with_manifest(network=Network(preset="resnet18")).save("m.dht")
    said, facts = cli("info", "m.dht").out, json.loads(cli("info", "m.dht", "--json").out)
    assert "resnet18" in said and "stride" not in said and "None" not in said
    assert (facts["stages"], facts["supported_escape_rate"]) == ([], None)


def test_the_csv_keeps_its_earlier_columns_in_place(cli):
    said = cli("predict", FIXTURES / "format-1.dht", FIXTURES / "good.png", "--csv").out
    header, row = csv.reader(io.StringIO(said))
    assert header[9:13] == ["p_good", "p_stain", "defect_score", "anomaly_score"]
    assert (float(row[11]), row[12]) == (pytest.approx(-1.577, abs=0.01), "")
