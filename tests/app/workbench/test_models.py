import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from helpers import FIXTURES, encoded, picture, save, until, write_set

import dht
from dht.app.workbench import comparing, held_out, jobs
from dht.app.workbench.held_out import HeldOutScores
from dht.app.workbench.judging import carried_over, judgement
from dht.app.workbench.routes import train
from dht.app.workbench.versions import Versions
from dht.cli import workbench_jobs
from dht.core.tolerances import Tolerance, Tolerances
from dht.data.layouts import find_samples
from dht.evaluation.comparison import Comparison
from dht.evaluation.evaluation import evaluate_data

OLD = FIXTURES / "format-1.dht"


@pytest.fixture(scope="module")
def trained(model, data, tmp_path_factory):
    """A folder with one model, whose test split stands in for its cross-validation too."""
    folder = shutil.copytree(data, tmp_path_factory.mktemp("trained").resolve() / "parts")
    side = held_out._measured(evaluate_data(model, folder))
    scores = HeldOutScores(root=folder, validation=side.model_copy(update={"scope": "held out"}))
    Versions(folder).add(model, scores, "Kim", "trained")
    return folder


@pytest.fixture
def app(trained, folder, start):
    """On a copy, as if the folder had been moved since."""
    return start(shutil.copytree(trained, folder, dirs_exist_ok=True))


def add(app, path):
    return app.client.post("models", params={"by": "Kim"}, content=path.read_bytes())


def release(app, model, replaces, **more):
    return app.send(
        "releases", model=model, replaces=replaces, **{"note": "trial", "force": True} | more
    )


def predict(app, kind="good"):
    return app.client.post(f"{app.url}v1/predict", content=encoded(picture(kind, 700)))


def test_a_trial_shows_what_the_saved_model_then_does(app, folder):
    limits = app.get("models/1/limits")["limits"] | {"max_novelty": 0.01}
    trial = app.post("models/1/trial", limits=limits)
    assert [each["number"] for each in app.get("models")["models"]] == [1]
    changed = trial["parts"]["changed"]
    assert changed["count"] == trial["figures"]["reviewed"] - trial["saved"]["reviewed"] > 0
    assert app.client.get(f"{app.url}v1/{changed['first'][0]['image']['src']}").status_code == 200

    saved = app.post("models/1/adjusted", limits=limits)
    assert (saved["number"], saved["parent"], saved["verdict"]) == (2, 1, trial["verdict"])
    real = evaluate_data(dht.load(app.bench.versions.file(2)), folder)
    assert real.verdict["status"] == trial["verdict"]["status"] == "not fit"
    assert real.metrics["decisions"]["review"] == trial["figures"]["reviewed"]
    assert app.get("models/1/limits")["limits"]["max_novelty"] == 1
    assert "Not fit" in app.client.get("models/2/report").text


def test_a_class_limit_can_be_set_and_taken_away(app):
    limits = app.get("models/1/limits")["limits"]
    app.post("models/1/adjusted", limits=limits | {"max_escape_of": {"PIT": 0.002}})
    assert app.get("models/2/limits")["limits"]["max_escape_of"] == {"pit": 0.002}
    app.post("models/2/adjusted", limits=limits)
    assert app.get("models/3/limits")["limits"] == limits
    for wrong in ({"max_escape_of": {"dent": 0.1}}, {"max_escape": 2}, {}):
        assert app.send("models/1/adjusted", limits=limits | wrong).status_code == 422


def test_a_new_model_keeps_the_limits_that_it_can_take(model):
    tolerances = Tolerances(classes={"pit": Tolerance(max_length=9)})
    old = model.with_limits(max_escape=0.005, max_escape_of={"pit": 0.001}, tolerances=tolerances)
    limits = old.manifest.thresholds[-1].limits
    assert carried_over(old, model).manifest.thresholds[-1].limits == limits
    kept = carried_over(old, dht.load(OLD)).manifest.thresholds[-1].limits  # which knows no pit
    heirs = {"stain": 0.001}  # its one new class may be the pit, renamed
    assert (kept.max_escape, kept.max_escape_of, bool(kept.tolerances)) == (0.005, heirs, False)


def test_limits_that_are_tightened_during_a_training_are_kept(app, monkeypatch, model):
    limits, versions = app.get("models/1/limits")["limits"], app.bench.versions

    def run(*_):
        app.post("models/1/adjusted", limits=limits | {"max_escape": 0.001})
        return SimpleNamespace(model=model, validation=None, test=None, findings=[])

    monkeypatch.setattr("dht.training.pipeline.run", run)
    monkeypatch.setattr(HeldOutScores, "of_training", lambda *_: versions._scores(1))
    trained = workbench_jobs._train(jobs.Task(kind="train", root=app.bench.root))
    assert app.get(f"models/{trained}/limits")["limits"]["max_escape"] == 0.001


def test_a_comparison_leaves_out_what_either_was_trained_on(app, folder):
    limits = app.get("models/1/limits")["limits"]
    app.post("models/1/adjusted", limits=limits | {"max_novelty": 0.01})
    samples = find_samples(folder).samples
    worse = comparing.compare(app.bench.versions, 1, 2, samples)
    assert worse.verdict == "worse" and "26 images" in worse.basis and "88 more" in worse.basis
    assert {row[0]: row[-1] for row in worse.by_class[1:]}["good"] == "worse"
    with pytest.raises(dht.DHTError, match="neither"):
        comparing.compare(app.bench.versions, 1, 2, [s for s in samples if s.split == "train"])


def test_release_and_roll_back_are_recorded_and_drop_no_part(app, folder, start):
    assert predict(app).status_code == 404
    assert release(app, 1, None, note="first").status_code == 200
    limits = app.get("models/1/limits")["limits"]
    app.post("models/1/adjusted", limits=limits | {"max_novelty": 0.01})
    assert "not fit" in release(app, 2, 1, force=False).json()["error"]
    assert release(app, 2, 1, note=" ").status_code == 409
    assert "meanwhile" in release(app, 2, None).json()["error"]
    with ThreadPoolExecutor(1) as pool:
        answers, change = [], pool.submit(release, app, 2, 1, by="Ana")
        while not change.done():
            answers.append(predict(app).status_code)
    assert {*answers} == {200} and predict(app).json()["decision"] == "review"
    assert release(app, 1, 2, note="", force=False).status_code == 200
    app.stop()
    shown = (app := start()).get("models")
    records = [(each["number"], each["by"], each["note"]) for each in shown["records"]]
    assert records == [(1, "Kim", None), (2, "Ana", "trial"), (1, "Kim", "first")]
    assert predict(app).json()["model"] == dht.load(folder / "line.dht").hash
    assert shown["live"] == 1


def test_a_model_that_fails_the_golden_samples_is_not_released(trained, folder, start):
    golden = write_set(folder.parent / "golden", {"good": 1}, lambda *_: picture("scratch"))
    app = start(shutil.copytree(trained, folder, dirs_exist_ok=True), golden=golden)
    assert "golden sample" in release(app, 1, None).json()["error"]
    assert not (folder / "line.dht").exists() and app.get("models")["records"] == []


def test_the_lines_own_model_can_be_judged_and_returned_to(folder, start, model_path):
    line = shutil.copyfile(OLD, folder.parent / "plate.dht")
    app = start(model=line)
    assert app.get("models")["live"] == 1
    assert app.post("models/1/trial")["figures"]["images"] > 0
    assert app.get("models/1/limits")["no_tolerances"]
    assert app.get("models/1/checks")["advice"] == []
    assert app.client.get("models/1/report").status_code == 409
    assert [add(app, model_path).json()["number"] for _ in range(2)] == [2, 2]
    assert release(app, 2, 1).status_code == release(app, 1, 2).status_code == 200
    assert dht.load(line).hash == dht.load(OLD).hash
    assert add(app, FIXTURES / "good.png").json()["error"].startswith("that file is damaged")


def test_a_model_from_elsewhere_is_held_to_its_test_split(start, model, tmp_path):
    metrics = model.manifest.metrics
    escaped = {"pit": {"count": 4, "parts": 8, "rate": 0.5, "bound": 0.8}}
    test = metrics["test"] | {"escapes_of": escaped}
    model.with_manifest(metrics=metrics | {"test": test}).save(path := tmp_path / "m.dht")
    verdict = add(start(), path).json()["verdict"]
    assert verdict["status"] == "not fit" and "'pit'" in verdict["causes"][0]


def test_a_proposal_is_not_saved(app, folder):
    tile = app.tiles()["test/pit/500.png"]
    proposal = app.get(f"images/{tile['id']}/proposal", model=1)
    assert proposal["label"] == "pit" and proposal["heat"]
    assert app.tiles()[tile["name"]]["shapes"] == 0 and app.get("labels")["undo"] is None


def test_without_torch_only_training_is_refused(app, monkeypatch):
    monkeypatch.setattr(train, "has_torch", lambda: False)
    assert "no torch" in app.get("training")["refusal"]
    assert "no torch" in app.send("training").json()["error"]
    assert release(app, 1, None).status_code == predict(app).status_code == 200


def test_the_app_and_its_grouping_need_no_torch(folder, start, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), *sys.path]))
    app = start()
    save(folder / "new.png", picture())
    app.post("rescan")
    until(lambda: app.get("labels")["grouping"]["state"] != "running")
    assert [group["title"] for group in app.get("groups")] == ["Group 1"]


def test_a_job_has_low_priority_and_can_be_cancelled_or_die(app):
    def job():
        return app.get("training")["job"]

    assert app.post("training")["state"] == "running"
    process = app.bench.jobs["train"]._process
    assert os.getpriority(os.PRIO_PROCESS, process.pid) == min(19, os.nice(0) + jobs.NICENESS)
    assert app.send("training").status_code == 409
    app.client.delete("jobs/train")
    assert job()["state"] == "cancelled" and process.poll() is not None
    app.post("training")
    app.bench.jobs["train"]._process.send_signal(signal.SIGKILL)
    assert "stopped unexpectedly" in until(lambda: job()["error"])
    assert len(app.get("models")["models"]) == 1
    assert app.send("training", mm_per_px=-1).status_code == 422


def test_a_job_ends_when_the_service_is_gone():
    code = "from dht.app.workbench.jobs import *; Reporter(sys.stdout); time.sleep(99)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait(60) == 1


def test_a_tolerated_defect_is_an_escape_unless_it_is_drawn_within_the_tolerance(trained, model):
    scores = Versions(trained).scores(1)
    lenient = model.with_limits(tolerances=Tolerances(classes={"pit": Tolerance(max_length=60)}))

    def judged():
        saved, tried = (scores.validation.under(each) for each in (model, lenient))
        return judgement(saved, tried, tried.verdict, lambda _: None)

    undrawn = judged()
    passed = [part.truth for part in undrawn.parts["changed"].first if part.decision == "pass"]
    assert {*passed} == {"pit"}
    assert undrawn.figures.escapes["count"] == undrawn.parts["escapes"].count == len(passed)
    for row in scores.validation.rows:
        row.drawn = row.scores.regions
    drawn = judged()
    assert drawn.figures.escapes["count"] == drawn.parts["escapes"].count == 0
    comparison = Comparison(*(scores.validation.under(each) for each in (model, lenient)), 0)
    assert comparison.verdict == "same" and comparison.by_class()[2][:2] == ["pit", "8"]
