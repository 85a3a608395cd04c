import json
import re
import subprocess
import threading
from types import SimpleNamespace

import httpx
import numpy as np
from helpers import command, save, until
from running_station import MODBUS, PLATE, decisions, play
from station import STAIN, pixels

from dht.data.decode import decode
from dht.line.cameras.camera import Camera
from dht.line.station.collecting import Collector
from dht.line.station.file import read_station


def test_run_answers_the_plc_serves_its_pages_and_stops_cleanly(write, tmp_path):
    path = write(PLATE + MODBUS + "[web]\nport = 0\n", top="stain")
    with subprocess.Popen(command("run", path), stderr=subprocess.PIPE, text=True) as process:
        try:
            said = "".join(process.stderr.readline() for _ in range(4))
            port, url = re.search(r"(?s):(\d+)\..*(http\S+)", said).groups()
            assert "no real part is seen" in said
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                until(lambda: client.get("/readyz").is_success)
                there = SimpleNamespace(file=read_station(path), port=int(port))
                assert decisions(play(there, (7, 1))) == ["reject"]
                assert client.get("/v1/summary").json()["recent"][0]["part"] == "7"
        finally:
            process.terminate()
    assert process.returncode == 0
    assert not (tmp_path / "inspections.sqlite-wal").exists()


def test_simulate_measures_the_cycle_and_leaves_the_line_alone(cli, write, tmp_path):
    camera = "[cameras.top]\ndriver = 'gentl'\ndevice = 'x'\nproducer = 'elsewhere.cti'\n"
    path = write(PLATE + MODBUS + "[outputs]\nresults = 'r.jsonl'\n" + camera)
    for at, name in enumerate(["good", "stain"]):
        save(tmp_path / "images" / f"{at}.png", pixels(name))
    done = cli("simulate", path, "images", "--parts", 2, "--cycle-ms", 500, "--json")
    outcome = json.loads(done.out)
    assert (done.code, outcome["keeps_up"]) == (0, True)
    assert outcome["decisions"] == {"pass": 1, "reject": 1, "review": 0, "error": 0}
    done = cli("simulate", path, "images", "--parts", 5, "--cycle-ms", 1)
    assert (done.code, "does not keep" in done.out) == (3, True)
    assert not [*tmp_path.glob("*.sqlite"), *tmp_path.glob("*.jsonl")]


def test_capture_saves_what_the_cameras_give_and_needs_no_model(cli, write, tmp_path):
    path = write(PLATE.replace("plate.dht", "untrained.dht"), top="good stain", side="unknown")
    done = cli("capture", path, "new", "--count", 2, "--every", 0)
    assert "top: 2 images saved" in done.out
    top, side = (sorted((tmp_path / "new" / name).iterdir()) for name in ("top", "side"))
    assert [each.name for each in top] == [each.name for each in side]
    assert np.array_equal(decode(top[1]), decode(STAIN))


def test_capture_at_the_plcs_trigger_passes_no_part(write, tmp_path):
    file, stop = read_station(write(MODBUS, top="good")), threading.Event()
    cameras = {"top": Camera("top", file.cameras["top"])}
    collector = Collector(cameras, tmp_path / "new", None, 0, file.plc)
    (thread := threading.Thread(target=collector.run, args=[stop])).start()
    try:
        port = until(lambda: collector.link).server.port
        assert decisions(play(SimpleNamespace(file=file, port=port), (12, 3))) == ["review"]
    finally:
        stop.set()
        thread.join()
    assert len(list((tmp_path / "new").glob("*_product-3_part-12.png"))) == 1
