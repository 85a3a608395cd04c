import asyncio
import json
import re
import shutil
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from asyncua import Client, ua
from fastapi.testclient import TestClient
from helpers import command, save, until
from pymodbus.client import ModbusTcpClient
from station import GOOD, MODEL, STAIN, column, pixels

import dht
from dht.app.give_way import GiveWay
from dht.app.service import create_app
from dht.app.station import StationMetrics, station_routes
from dht.data.decode import decode
from dht.line.cameras.camera import Camera
from dht.line.pace import Pace
from dht.line.plc.handshake import Fault
from dht.line.plc.opcua import node_id
from dht.line.plc.player import Player, connected
from dht.line.station import station as module
from dht.line.station.collecting import Collector
from dht.line.station.file import read_station
from dht.store import database

PLATE = "[products.plate]\nnumber = 1\nmodel = 'plate.dht'\nclasses = {stain = 7}\n"
MODBUS = "[plc]\nprotocol = 'modbus'\nport = 0\ndeadline_ms = 5000\n"
OPCUA = MODBUS.replace("modbus", "opcua")
LOGIN = "username = 'plc'\ncertificate = 'keys/own.der'\nprivate_key = 'keys/own.pem'\n"


@pytest.fixture(scope="module")
def _compiled():
    """Stations share its engines, so they are compiled once."""
    model = dht.load(MODEL, "onnxruntime")
    model.prepare("latency")
    model.prepare("throughput")
    return model


@pytest.fixture
def write(tmp_path, _compiled):
    """A station file, with a camera for each keyword that replays those pictures."""
    shutil.copy(MODEL, tmp_path / "plate.dht")

    def write(text, **cameras):
        for camera, names in cameras.items():
            text += f"[cameras.{camera}]\ndriver = 'folder'\ndevice = '{camera}'\n"
            for at, name in enumerate(names.split()):
                save(tmp_path / camera / f"{at}.png", pixels(name))
        (path := tmp_path / "station.toml").write_text(f"engine = 'onnxruntime'\n{text}")
        return path

    return write


@pytest.fixture
def run(write, monkeypatch):
    monkeypatch.setattr(module, "UPKEEP", 0.02)
    with ExitStack() as stack:

        def run(text, **cameras):
            path, stop = write(text + "[log]\nsample = 0\n", **cameras), threading.Event()
            station = stack.enter_context(module.opened(path, read_station(path)))
            stack.enter_context(station.inspector.running())
            (thread := threading.Thread(target=station.run, args=[stop])).start()
            stack.callback(thread.join)
            stack.callback(stop.set)
            if station.cycles:
                until(lambda: not station.cycles.fault_for(1))
                station.port = station.cycles.link.server.port
            station.log = station.inspector.log
            return station

        yield run


def play(station, *parts):
    """The decision and fault for each (part, product)."""

    async def all_parts():
        async with connected(station.file.plc, station.port) as wire:
            player = Player(wire, station.file.plc)
            await player.rest(1)
            return [await player.inspect(*part) for part in parts]

    return [(answer.decision, answer.fault) for answer in asyncio.run(all_parts())]


def decisions(answers):
    return [decision for decision, _ in answers]


def web(station):
    app = create_app(station.inspector, routers=[station_routes(station)])
    app.state.metrics.registry.register(StationMetrics(station))
    return TestClient(app, "http://localhost")


def test_mbpoll_gets_each_parts_result_under_its_number_as_predict_gives_it(run, tmp_path):
    if not shutil.which("mbpoll"):
        pytest.skip("mbpoll is not on PATH")
    station = run(PLATE + MODBUS, top="good stain unknown")

    def mbpoll(address, *values, count=None):
        words = ["mbpoll", "-0", "-1", "-p", station.port, "-r", address]
        words += ["-c", count, "127.0.0.1"] if count else ["127.0.0.1", *values]
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True)
        return [int(value) for value in re.findall(r"\]:\s+(\d+)", done.stdout)]

    assert mbpoll(101, count=3) == [0, 0, Fault.OUT_OF_STEP]
    mbpoll(0, 0)
    for part, (code, defect) in enumerate([(1, 0), (2, 7), (3, None)], 41):
        assert mbpoll(101, count=13) == [1] + [0] * 12
        mbpoll(0, 1, 0, 1, 1, part)
        result = until(lambda: (result := mbpoll(104, count=10))[2] and result)
        assert result[:6] + result[-2:] == [1, part, 1, code, 1, 0, 1, part]
        assert defect in (None, result[6])
        mbpoll(0, 0, 1)
        mbpoll(1, 0)
    assert column(station.log, "part") == [str(2**16 + part) for part in (41, 42, 43)]
    expected = dht.load(MODEL, "onnxruntime").predict(tmp_path / "top")
    logged = map(json.loads, column(station.log, "result"))
    for ours, theirs in zip(logged, expected, strict=True):
        assert (ours["image"], ours["decision"]) == (theirs.image, theirs.decision)
        assert ours["defect_score"] == pytest.approx(theirs.defect_score, abs=1e-4)
    assert np.array_equal(decode(station.log.images.get(2).content), decode(STAIN))


def test_modbus_refuses_torn_reads_forged_results_and_a_second_writer(run):
    station = run(PLATE + MODBUS, top="good")
    with ExitStack() as stack:
        plc, other = (
            stack.enter_context(ModbusTcpClient("127.0.0.1", port=station.port)) for _ in range(2)
        )
        assert not plc.write_register(0, 0).isError()
        assert plc.read_holding_registers(107, count=1).exception_code == 2
        assert plc.read_holding_registers(100, count=8).exception_code == 2
        assert plc.write_register(107, 1).exception_code == 2
        assert plc.read_coils(0).exception_code == 1
        assert other.write_register(0, 1).exception_code == 6
        assert other.read_input_registers(100, count=14, device_id=255).registers[1] == 1
        with socket.create_connection(("127.0.0.1", station.port)) as browser:
            browser.sendall(b"GET / ")
            assert browser.recv(1) == b""
        assert plc.read_holding_registers(101, count=1).registers == [1]


def test_modbus_closes_a_connection_from_an_address_that_is_not_allowed(run):
    station = run(PLATE + MODBUS + "allow = ['127.0.0.2']\n", top="good")
    request = bytes.fromhex("0001 0000 0006 01 03 0065 0001")
    with socket.create_connection(("127.0.0.1", station.port), 10) as refused:
        assert refused.recv(99) == b""
    with socket.create_connection(("127.0.0.1", station.port), 10, ("127.0.0.2", 0)) as allowed:
        allowed.sendall(request)
        assert allowed.recv(99) == bytes.fromhex("0001 0000 0005 01 03 02 0000")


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


def test_opc_ua_needs_the_password_and_encryption_and_carries_the_handshake(run, monkeypatch):
    monkeypatch.setenv("DHT_OPCUA_PASSWORD", "right password")
    station = run(PLATE + OPCUA + LOGIN, top="good stain")
    until(lambda: getattr(station.cycles.link.server, "is_listening", False))
    assert decisions(play(station, (2**31, 1), (2, 1), (2, 1))) == ["pass", "reject", "error"]

    async def unencrypted():
        client = Client(station.cycles.link.server.url)
        client.set_user("plc")
        client.set_password("right password")
        async with client:
            pass

    async def mistaken_writes():
        async with connected(station.file.plc, station.port) as wire:
            with pytest.raises(ua.UaStatusCodeError, match="BadResourceUnavailable"):
                await Player(wire, station.file.plc).rest(2)  # the last session still has the say
            with pytest.raises(ua.UaStatusCodeError):
                await wire.client.get_node(node_id("Ready")).write_value(False)
            assert await wire.client.get_node(node_id("Product")).read_value() == 1

    station.cycles.handshake._owned_until = float("inf")
    asyncio.run(mistaken_writes())
    with pytest.raises(ua.UaError):
        asyncio.run(unencrypted())
    monkeypatch.setenv("DHT_OPCUA_PASSWORD", "wrong password")
    with pytest.raises(ua.UaStatusCodeError, match="BadUserAccessDenied"):
        play(station)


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


def test_work_that_can_wait_gets_only_the_gaps_between_parts(monkeypatch):
    clock, pace = SimpleNamespace(now=0.0), Pace()
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    assert pace.has_room(99)
    for clock.now in (0.0, 0.05, 0.1):
        with pace.part():
            assert not pace.has_room(0)
    clock.now = 0.12
    assert pace.has_room(0.02) and not pace.has_room(0.04)
    clock.now = 0.3  # the line stands
    assert pace.has_room(99)


def test_a_page_waits_for_the_part_under_way_and_an_image_does_not():
    pace, served = Pace(), []

    async def app(scope, *_):
        served.append(scope["path"])

    async def during_a_part():
        gate = GiveWay(app, pace)
        with pace.part():
            page = asyncio.create_task(gate({"type": "http", "path": "/v1/queue"}, None, None))
            await asyncio.sleep(0.01)
            await gate({"type": "http", "path": "/v1/predict"}, None, None)
        await page

    asyncio.run(during_a_part())
    assert served == ["/v1/predict", "/v1/queue"]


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
