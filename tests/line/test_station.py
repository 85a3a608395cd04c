import json
import socket
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from helpers import save, until
from running_station import MODBUS, PLATE, decisions, play, web
from station import GOOD, MODEL, STAIN, column, pixels

import dht
from dht.data.decode import decode
from dht.line.inspector import Inspector, refusal_of
from dht.line.plc.handshake import Fault
from dht.line.station import station as module
from dht.store import database
from dht.store.log import Log
from dht.store.records import Tags


def test_a_part_gets_the_worst_of_its_views_and_an_error_without_one(run, tmp_path):
    lid = "[products.lid]\nnumber = 2\n[products.lid.views.side]\nmodel = 'plate.dht'\n"
    text = f"lot = 'L7'\n{PLATE}{lid}{MODBUS}[outputs]\nresults = 'out/results.jsonl'\n"
    station = run(text, top="good good unknown good", side="good unknown stain good")
    answers = play(station, (1, 1), (2, 1), (3, 1), (4, 2), (5, 9))
    assert decisions(answers) == ["pass", "review", "reject", "pass", "error"]
    assert answers[-1][1] == Fault.PRODUCT
    results = tmp_path / "out" / "results.jsonl"
    until(lambda: results.read_text().count("\n") == 8)
    lines = [json.loads(line) for line in results.read_text().splitlines()]
    told = [[line[key] for key in ("part", "product", "view", "part_decision")] for line in lines]
    assert told[4:] == [
        ["3", "plate", "top", "reject"],
        ["3", "plate", "side", "reject"],
        ["4", "lid/side", "side", "pass"],
        ["5", "", None, "error"],
    ]
    assert all(line["lot"] == "L7" and "regions" in line for line in lines)

    station.cameras["top"].trouble = "It is unplugged."
    assert play(station, (6, 1), (7, 2)) == [("error", Fault.CAMERA), ("pass", Fault.NONE)]
    with web(station) as client:
        assert client.get("/readyz").status_code == 503
        station.cameras["side"].lose(2, "a cable")
        until(lambda: "lost 2 frame" in str(client.get("/v1/summary").json()["alerts"]))
        assert client.get("/v1/station").json()["cameras"]["top"]["trouble"] == "It is unplugged."
        assert 'dht_parts_total{decision="pass",fault="none"} 3.0' in client.get("/metrics").text


def test_a_locked_log_misses_the_deadline_and_then_logs_what_the_plc_got(run, monkeypatch):
    monkeypatch.setattr(module.Station, "_look_after", lambda s, stop: (s._keep_up(), stop.wait()))
    monkeypatch.setattr("dht.line.station.cycles.STALE", float("inf"))
    station = run(PLATE + MODBUS.replace("5000", "500"), top="good")
    with closing(sqlite3.connect(station.log.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert play(station, (1, 1)) == [("error", Fault.DEADLINE)]
    assert until(lambda: column(station.log, "decision")) == ["error"]


def test_a_full_disk_passes_nothing_and_its_parts_are_logged_afterwards(run, monkeypatch):
    station = run(PLATE + MODBUS, top="good")
    with monkeypatch.context() as patch:
        patch.setattr(database, "LEAST_FREE", float("inf"))
        until(lambda: station.cycles.fault_for(1))
        assert play(station, (1, 1)) == [("error", Fault.LOG)]
    until(lambda: not station.cycles.fault_for(1))
    assert decisions(play(station, (2, 1))) == ["pass"]
    assert column(station.log, "part || decision") == ["1error", "2pass"]


def test_a_write_that_fails_is_no_pass(run, monkeypatch):
    station = run(PLATE + MODBUS, top="good")
    with monkeypatch.context() as patch:
        patch.setattr(station.log.inspections, "add", lambda *_: station.log.db.write("no SQL"))
        assert play(station, (1, 1)) == [("error", Fault.LOG)]
    assert until(lambda: column(station.log, "part || decision")) == ["1error"]


def test_a_webhook_that_never_answers_delays_no_part(run):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hook = f"[outputs]\nwebhook = 'http://127.0.0.1:{silent.getsockname()[1]}'\n"
        station = run(PLATE + MODBUS + hook, top="good")
        assert decisions(play(station, *((part, 1) for part in range(1, 6)))) == ["pass"] * 5
        assert [each.count for each in station.log.deliveries.backlogs()] == [5]


def test_a_folders_name_or_a_request_chooses_the_product(run, tmp_path):
    lid = "[products.lid]\nmodel = 'plate.dht'\nviews = ['top', 'side']\n"
    for name in ("plate/a.png", "lid/side/b.png", "pan/c.png", "d.png"):
        save(tmp_path / "in" / name, pixels("good"))
    station = run(f"{PLATE}{lid}[[folders]]\npath = 'in'\nsort = 'sorted'\n")
    until(lambda: len(column(station.log, "id")) == 4)
    told = column(station.log, "product || ' ' || decision || ' ' || IFNULL(view, '')")
    assert sorted(told) == [" error ", " error ", "lid pass side", "plate pass "]
    until((tmp_path / "sorted" / "pass" / "plate" / "a.png").exists)

    with web(station) as client:

        def post(route, **how):
            answer = client.post(f"/v1/{route}", **how)
            return answer.status_code, answer.json()["decision"]

        assert post("predict?product=plate", content=GOOD) == (200, "pass")
        for query in ("", "?product=pan", "?product=lid", "?product=lid&view=back"):
            assert post(f"predict{query}", content=GOOD) == (404, "error")
        assert post("parts?product=lid", files={"top": GOOD, "side": GOOD}) == (200, "pass")
        assert post("parts?product=lid", files={"top": GOOD, "side": STAIN}) == (200, "reject")
        assert post("parts?product=lid", files={"top": GOOD}) == (422, "error")
        assert post("parts?product=lid", files={"top": GOOD, "back": GOOD}) == (404, "error")
        assert post("parts?product=lid", files=[("top", GOOD)] * 2) == (400, "error")
        assert client.get("/v1/model?product=lid").json()["product"] == "lid"


def test_one_view_of_several_does_not_pass_its_part(run, tmp_path):
    lid = "[products.lid]\nmodel = 'plate.dht'\nviews.top = {}\nviews.side.model = 'plate.dht'\n"
    station = run(f"{PLATE}{lid}[web]\n[outputs]\nresults = 'results.jsonl'\n")
    with web(station) as client:
        for query in ("lid&view=top", "lid&view=side", "lid/side", "plate"):
            client.post(f"/v1/predict?product={query}", content=GOOD)
    results = tmp_path / "results.jsonl"
    until(lambda: results.read_text().count("\n") == 4)
    lines = [json.loads(line) for line in results.read_text().splitlines()]
    assert {line["decision"] for line in lines} == {"pass"}
    assert [line["part_decision"] for line in lines] == [None, None, None, "pass"]


def test_a_file_that_is_moved_to_another_products_folder_is_judged_by_that_model(run, tmp_path):
    dht.load(MODEL).with_limits(max_novelty=1e-6).save(tmp_path / "lid.dht")
    save(path := tmp_path / "in" / "plat" / "a.png", pixels("good"))
    station = run(f"{PLATE}[products.lid]\nmodel = 'lid.dht'\n[[folders]]\npath = 'in'\n")
    for count, name in enumerate(["plate", "lid"], 1):
        until(lambda count=count: len(column(station.log, "id")) == count)
        path = path.parent.rename(tmp_path / "in" / name) / path.name
    until(lambda: len(column(station.log, "id")) == 3)
    assert column(station.log, "product || decision") == ["error", "platepass", "lidreview"]


def test_a_shadow_decides_nothing_and_its_disagreements_go_to_review(run, tmp_path):
    dht.load(MODEL).with_limits(max_novelty=1e-6).save(candidate := tmp_path / "next.dht")
    station = run(PLATE + "shadow = 'next.dht'\n" + MODBUS, top="good unknown")
    assert decisions(play(station, (1, 1), (2, 1))) == ["pass", "review"]
    until(lambda: station.inspector.shadows.results.of(2))
    assert column(station.log, "queued") == ["shadow", "review"]
    assert np.array_equal(decode(station.log.images.get(1).content), decode(GOOD))
    with web(station) as client:
        (service,) = client.get("/v1/models").json()
    assert service["agreement"] == {"images": 2, "other_decision": 1, "would_pass": 0}

    product = station.inspector.product("plate")
    product.release(candidate, "Ana", "it proved itself")
    assert product.shadow is None
    assert decisions(play(station, (3, 1))) == ["review"]
    assert column(station.log, "role || IFNULL(operator, '')", "releases")[1:] == [
        "shadow",
        "liveAna",
    ]
    with pytest.raises(dht.DHTError):
        product.release(tmp_path / "station.toml")
    assert dht.load(product.path).hash == product.live.model.hash == dht.load(candidate).hash


def test_products_share_their_backbone(run):
    station = run(PLATE + "[products.lid]\nmodel = 'plate.dht'\n[web]\n")
    one, other = (each.live.model for each in station.inspector.products)
    assert one.engine("backbone.onnx", "latency") is other.engine("backbone.onnx", "latency")
    assert one.file.members["backbone.onnx"] is other.file.members["backbone.onnx"]


def test_without_a_plc_each_frame_is_a_part_and_a_second_station_is_refused(run, tmp_path):
    camera = "[cameras.top]\ndriver = 'opencv'\ndevice = 'frames/%d.png'\n"
    for at, name in enumerate(["good", "stain"]):
        save(tmp_path / "frames" / f"{at}.png", pixels(name))
    text = PLATE + camera.replace("frames", str(tmp_path / "frames"))
    station = run(text)
    until(lambda: len(column(station.log, "id")) > 1)
    assert column(station.log, "decision || view")[:2] == ["passtop", "rejecttop"]
    with pytest.raises(dht.DHTError, match="is running"):
        run(text)


def test_a_products_only_view_needs_no_name_though_it_has_its_own_model(run, tmp_path):
    save(tmp_path / "in" / "lid" / "a.png", pixels("good"))
    station = run("[products.lid.views.top]\nmodel = 'plate.dht'\n[[folders]]\npath = 'in'\n")
    assert until(lambda: column(station.log, "product || decision")) == ["lid/toppass"]


def test_a_station_delivers_what_a_watcher_of_its_folder_left(run, tmp_path):
    (folder := tmp_path / "in").mkdir()
    with closing(Log(tmp_path / "inspections.sqlite")) as log:
        number = Inspector(log).record(refusal_of("it was left", Tags())).id
        log.deliveries.add(str(folder.resolve()), "results", number)
    station = run(f"{PLATE}[[folders]]\npath = 'in'\n[outputs]\nresults = 'out.jsonl'\n")
    until(lambda: not station.log.deliveries.backlogs())
    assert "it was left" in (tmp_path / "out.jsonl").read_text()
