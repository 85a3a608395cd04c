import csv
import io
import json
import os
import resource
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import encoded, picture, run, save, write_set
from PIL import Image

import dht
from dht.core.parallel import OPENMP_WAIT


def test_predict_answers_for_every_image_and_fails_if_any_is_an_error(cli, model_path, tmp_path):
    save(tmp_path / "in/钢板/größe 1.PNG", picture("pit", 700))
    (tmp_path / "in/half.jpg").write_bytes(encoded(picture(), "JPEG")[:900])
    for name in ("empty.png", "Thumbs.db", "._x.png", ".DS_Store"):
        (tmp_path / "in" / name).touch()
    result = cli("predict", model_path, "./in", "absent.png", "--json")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert [(row["image"], row["decision"], row["label"]) for row in rows] == [
        ("./in/empty.png", "error", None),
        ("./in/half.jpg", "error", None),
        ("./in/钢板/größe 1.PNG", "reject", "pit"),
        ("absent.png", "error", None),
    ]
    assert rows[2]["confidence"] == rows[2]["probabilities"]["pit"] and rows[2]["error"] is None
    assert (result.code, result.err) == (1, "error: 3 of 4 images could not be scored.\n")
    assert cli("predict", model_path, "in/钢板").code == 0


def test_names_stay_text(cli, tmp_path):
    kinds = {"=1+1": "pit", "[bold]a,b": "scratch"}
    write_set(tmp_path / "data", dict.fromkeys(kinds, 6), lambda k, n: picture(kinds[k], n))
    assert cli("train", "data").code == 0
    names = ["@SUM(1).png", "two\nlines.png", os.fsdecode(b"\xff.png")]
    for name in names:
        save(tmp_path / name, picture("pit", 1))
    row, *_ = csv.DictReader(io.StringIO(cli("predict", "model.dht", *names, "--csv").out))
    assert (row["image"], row["label"], "p_[bold]a,b" in row) == ("'@SUM(1).png", "'=1+1", True)
    assert len(cli("predict", "model.dht", *names).out.splitlines()) == 3
    assert "[bold]a,b" in cli("evaluate", "model.dht", "data").out


def test_evaluate_takes_the_test_split_and_owns_up_to_training_images(
    cli, model_path, data, tmp_path
):
    figures = json.loads(cli("evaluate", model_path, data, "--json", "--report", "r.html").out)
    assert (figures["scope"], figures["images"], figures["trained_on"]) == ("the test split", 26, 0)
    assert "Confusion matrix" in (tmp_path / "r.html").read_text()
    assert cli("evaluate", model_path, data / "train").out.startswith(
        "Not fit. 88 of these images were trained on"
    )


def test_explain_writes_an_overlay_for_each_image(cli, model_path, data, tmp_path):
    out = cli("explain", model_path, data / "test", "--out", "heat", "--json").out
    overlays = {json.loads(line)["overlay"] for line in out.splitlines()}
    assert (
        len(overlays) == len(list((tmp_path / "heat").iterdir())) == 26
    )  # names repeat across classes
    assert Image.open(min(overlays)).size == (96, 96)
    assert cli("predict", model_path, data / "test/pit/500.png", "--heatmaps", "one").code == 0
    assert len(list((tmp_path / "one").iterdir())) == 1


def test_thresholds_are_changed_in_the_file(cli, model_path, data, tmp_path):
    shutil.copy(model_path, "m.dht")
    assert (
        cli("thresholds", "m.dht", "--max-escape", "pit=0.00000001%").out.count("max_escape ") == 2
    )
    assert dht.load("m.dht").predict_one(picture("good", 700)).decision == "review"


def test_info(cli, model_path):
    nano = json.loads(cli("info", "nano", "--json").out)
    assert (round(nano["parameters"], -5), [s["blocks"] for s in nano["stages"]]) == (
        2_700_000,
        [1, 2, 5, 2],
    )
    assert "good, pit, scratch" in cli("info", model_path).out


def test_the_demo_runs_and_so_do_its_suggestions(cli):
    result = cli("demo")
    assert result.code == 0 and "the test split" in result.out
    predict, explain, *_ = (
        line.split()[1:] for line in result.out.split("Try next:\n")[1].splitlines()
    )
    assert cli(*predict).out.count("reject  pit") >= 23
    assert cli(*explain).code == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train absent", "absent does not exist"),
        ("train .", "holds no image"),
        ("train {data} --good fine", "no class 'fine'"),
        ("train {data} --max-escape 5", "not a rate"),
        ("train {data} --roi 1,2", "x,y,width,height"),
        ("train {data} --test-fraction 0.3", "has a test split already"),
        ("train {data} --preset paper", "--from-scratch"),
        ("train {data} --time-limit soon", "not a time"),
        ("train {data} --weights {model}", "does not hold weights"),
        ("train {data} --corrections absent", "absent is not a file"),
        ("predict absent.dht x.png", "absent.dht is not a file"),
        ("predict {model} .", "no image"),
        ("evaluate {model} {data} --report {model}", "overwrite an input"),
        ("export {model} --out m.txt", "must end in .onnx"),
        ("info huge", "neither a file nor a preset"),
        ("watch {model} absent", "not a folder"),
    ],
)
def test_a_mistake_is_one_clear_line(cli, model_path, data, words, cause):
    result = cli(*words.format(data=data, model=model_path).split())
    last = result.err.splitlines()[-1]
    assert (result.code, result.out) == (1, "")
    assert last.startswith("error: ") and cause in last


def python(script, tmp_path, *words):
    """A script without a main guard, with empty caches."""
    (tmp_path / "script.py").write_text(script)
    environment = os.environ | {
        "DHT_CACHE": str(tmp_path / "cache"),
        "HOME": str(tmp_path / "home"),
    }
    command = [sys.executable, "script.py", *map(str, words)]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_training_needs_no_network_no_cache_and_no_main_guard(data, tmp_path):
    script = """
import multiprocessing, sys
multiprocessing.set_start_method("spawn")
events = []
watched = "socket.connect", "socket.getaddrinfo", "os.fork"
sys.addaudithook(lambda event, _: event in watched and events.append(event))
import dht
dht.train(sys.argv[1]).save("m.dht")
label = dht.load("m.dht").predict([sys.argv[2]])[0].label
print(label, events, multiprocessing.active_children(), "openvino_telemetry" in sys.modules)
"""
    assert (
        python(script, tmp_path, data / "train", data / "test/pit/500.png") == "pit [] [] False\n"
    )
    assert not (tmp_path / "home").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="torch has another OpenMP runtime")
@pytest.mark.parametrize(
    ("start", "own", "spins"),
    [
        ("dht.train", {}, "1000"),
        ("dht.cli.main()", {}, "1000"),
        ("dht.train", {"OMP_WAIT_POLICY": "ACTIVE"}, "30000000000"),
    ],
)
def test_torchs_threads_hardly_spin_unless_the_user_says_so(tmp_path, start, own, spins):
    script = f"import dht.cli\ntry: {start}\nfinally: import torch"
    plain = {name: value for name, value in os.environ.items() if name not in OPENMP_WAIT}
    done = subprocess.run(
        [sys.executable, "-c", script, "train", tmp_path, "--out", tmp_path / "m.dht"],
        env=plain | own | {"OMP_DISPLAY_ENV": "VERBOSE"},
        capture_output=True,
        text=True,
    )
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr


@pytest.mark.parametrize(
    ("images", "engine"), [("pit/500.png", "onnxruntime"), ("pit", "openvino")]
)
def test_predict_loads_only_what_pays(model_path, data, tmp_path, images, engine):
    script = """
import atexit, sys
from dht.cli import main
heavy = {"onnxruntime", "openvino", "rich", "scipy", "torch"}
atexit.register(lambda: print(*heavy & set(sys.modules)))
main()
"""
    out = python(script, tmp_path, "predict", model_path, data / "test" / images)
    assert out.splitlines()[-1] == engine


def test_all_that_a_line_needs_works_without_torch(model_path, data, tmp_path):
    script = """
import sys
class NoTorch:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, NoTorch())
from dht.cli import app
import dht.app.service, dht.line.sources.folder
_, model, data = sys.argv
for words in (["predict", data], ["explain", data], ["evaluate", data, "--report", "r.html"],
              ["info"], ["export", "--out", "m.onnx"]):
    assert not app([words[0], model, *words[1:]], standalone_mode=False)
"""
    assert "m.onnx gives the model's decisions" in python(
        script, tmp_path, model_path, data / "test"
    )


def test_input_past_a_limit_is_refused_within_a_cap_on_memory_and_time(model_path, tmp_path):
    Image.new("1", (40_000, 40_000)).save(tmp_path / "wide.png")  # 1.6 GB as pixels
    with (tmp_path / "long.png").open("wb") as file:
        file.truncate(10**10)
    with zipfile.ZipFile(tmp_path / "m.dht", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("manifest.json", '{"format": 1}')
        with archive.open("backbone.onnx", "w") as member:
            member.writelines([bytes(10**8)] * 11)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    capped = {"cwd": tmp_path, "preexec_fn": cap, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    assert run("predict", model_path, "wide.png", "long.png", **capped).stdout.count("limit") == 2
    assert "past the limit" in run("predict", "m.dht", "wide.png", **capped).stderr
