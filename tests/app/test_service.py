import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pytest
from helpers import command, encoded, until
from PIL import Image
from station import GOOD, MODEL, STAIN, UNKNOWN, column, inspect, pixels

import dht
from dht.app.server import listen
from dht.evaluation.wording import provisional
from dht.runtime.outlook import outlook
from dht.store import database
from dht.store.log import Log


def test_raw_and_multipart_give_the_products_result_and_are_logged(serve, product, log):
    client, exif, model = serve().client, Image.Exif(), product.live.model
    exif[274] = 6
    turned = encoded(np.rot90(pixels("stain")), "JPEG", exif=exif, quality=95)
    raw = client.post("/v1/predict?part=P1&lot=L'7", content=turned).json()
    form = client.post(
        "/v1/predict", files={"file": ("größe.jpg", turned)}, data={"station": "S" * 300}
    ).json()
    assert raw["probabilities"] == form["probabilities"] == model.predict_one(turned).probabilities
    rows = log.db.rows("SELECT id, key, image, part, lot, station, model FROM inspections")
    assert [tuple(row) for row in rows] == [
        (raw["id"], raw["key"], None, "P1", "L'7", None, model.hash),
        (form["id"], form["key"], "größe.jpg", None, None, "S" * 300, model.hash),
    ]
    assert 'label="stain"} 2.0' in client.get("/metrics").text


def test_every_refusal_says_error(serve):
    client, multipart = (
        serve(max_bytes=50_000).client,
        {"content-type": "multipart/form-data; boundary=x"},
    )
    for status, request in (
        (422, {"content": b""}),
        (422, {"content": GOOD[:500]}),
        (413, {"content": bytes(50_001)}),
        (413, {"content": iter([bytes(30_000)] * 2)}),
        (400, {"content": b"nonsense", "headers": multipart}),
        (400, {"files": {"a": GOOD, "b": STAIN}}),
        (422, {"content": GOOD, "params": {"part": "A" * 1001}}),
        (404, {"content": GOOD, "params": {"model": "other"}}),
        (404, {"content": GOOD, "params": {"product": ""}}),
        (404, {"files": {"a": GOOD}, "data": {"model": "other"}, "params": {"model": "plate"}}),
    ):
        response = client.post("/v1/predict", **request)
        assert (response.status_code, response.json()["decision"]) == (status, "error")
    assert client.post("/v1/try?model=other", content=GOOD).status_code == 404
    assert client.post("/v1/predict?model=plate", content=GOOD).json()["decision"] == "pass"


def test_a_full_queue_answers_503_and_recovers(serve):
    served = serve(queue=1)
    with socket.create_connection(("127.0.0.1", served.port)) as slow:
        slow.sendall(b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nx")
        until(lambda: served.client.get("/readyz").status_code == 503)
        assert served.client.post("/v1/predict", content=GOOD).status_code == 503
        assert served.client.get("/healthz").status_code == 200
    until(lambda: served.client.post("/v1/predict", content=GOOD).status_code == 200)


def test_while_the_log_is_locked_no_part_passes_and_the_service_is_not_ready(
    serve, log, monkeypatch
):
    client = serve().client
    for name in ("PATIENCE", "CHECK_PATIENCE"):
        monkeypatch.setattr(database, name, 0.05)
    with closing(sqlite3.connect(log.path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert client.get("/readyz").status_code == 503
        response = client.post("/v1/predict", content=GOOD)
        assert (response.status_code, response.json()["decision"]) == (503, "error")
        assert "locked" in client.get("/v1/summary").json()["alerts"][0]
    assert client.get("/readyz").status_code == 200
    assert client.get("/v1/summary").json()["alerts"] == []


def test_a_dead_thread_fails_both_checks(serve, inspector):
    inspector.workers[0].step = sys.exit
    client = serve().client
    until(lambda: client.get("/healthz").status_code == 503)
    assert client.get("/readyz").status_code == 503
    assert "dht_workers_failing 1.0" in client.get("/metrics").text


def test_a_new_model_comes_in_without_a_lost_request(serve, product):
    client, newer = serve().client, product.live.model.with_limits(max_novelty=1.1)

    def ask_until_swapped(_):
        answers = []
        while not answers or answers[-1]["model"] != newer.hash:
            answers.append(client.post("/v1/predict", content=STAIN).json())
            assert len(answers) < 5000
        return answers

    with ThreadPoolExecutor(4) as pool:
        asking = pool.map(ask_until_swapped, range(4))
        newer.save(product.path)
        assert {answer["label"] for answers in asking for answer in answers} == {"stain"}


def test_a_damaged_model_leaves_the_old_in_service(serve, product):
    client, old = serve().client, product.live.model.hash
    product.path.write_bytes(b"half")
    response = client.post("/v1/reload")
    assert response.status_code == 409 and "damaged" in response.json()["error"]
    assert client.post("/v1/predict", content=STAIN).json()["model"] == old
    assert "damaged" in client.get("/v1/summary").json()["alerts"][0]
    assert "dht_model_refused 1.0" in client.get("/metrics").text


def test_the_service_says_whether_its_model_is_provisional(serve, product):
    client, model = serve().client, product.live.model
    for limit, expected in ((0.01, True), (0.5, False)):
        (limited := model.with_limits(max_escape=limit)).save(product.path)
        client.post("/v1/reload")
        status, line = client.get("/v1/model").json(), client.get("/v1/summary").json()
        answers = [client.post(f"/v1/{route}", content=GOOD).json() for route in ("predict", "try")]
        assert {each["provisional"] for each in (status, line, *answers)} == {expected}
        assert f"dht_model_provisional {expected:.1f}" in client.get("/metrics").text
        figures = outlook(limited.manifest)
        assert status == line["status"] and status["notice"] == provisional(limited.manifest)
        assert (status["escape_bound"], status["defects_needed"], status["good_passed"]) == (
            figures.escapes["bound"],
            figures.defects_needed,
            figures.good_passed,
        )


def test_a_second_answer_is_told_of_the_first_and_both_are_kept(serve, inspector):
    client, route = serve().client, f"/v1/inspections/{inspect(inspector, UNKNOWN).id}"
    first = client.put(f"{route}/label", json={"label": "burr", "operator": "early shift"}).json()
    second = client.put(f"{route}/label", json={"label": "OK"}).json()
    assert first == {"label": "burr", "replaced": None} and second["label"] == "good"
    assert (second["replaced"]["operator"], second["replaced"]["label"]) == ("early shift", "burr")
    assert client.put(f"{route}/label", json={"label": "dent", "key": "other"}).status_code == 409
    assert client.put(f"{route}/label", json={"label": "\u2003"}).is_client_error
    assert [each["label"] for each in client.get(f"{route}/answers").json()] == ["burr", "good"]


def test_names_that_are_not_utf8_break_no_route(serve, inspector, log):
    client, name = serve().client, b"gr\xf6\xdfe.png".decode(errors="surrogateescape")
    for content in (UNKNOWN, b"broken"):
        inspect(inspector, content, name, lot=name)
    log.events.add(name, "missed", f"{name} was overwritten.")
    line, (queued,) = client.get("/v1/summary").json(), client.get("/v1/queue").json()
    texts = queued["image"], queued["lot"], line["recent"][0]["error"], line["alerts"][0]
    assert all(r"gr\udcf6\udcdfe.png" in text for text in texts)


def test_after_a_stop_the_logs_one_file_holds_everything(tmp_path):
    words = "serve", MODEL, "--port", 0, "--engine", "onnxruntime"
    with subprocess.Popen(command(*words), cwd=tmp_path, stderr=subprocess.PIPE, text=True) as line:
        try:
            url = re.search(r"http\S+/", line.stderr.readline())[0]
            assert "The model is provisional" in line.stderr.readline()
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                client.post("/v1/predict", content=UNKNOWN)
                client.put("/v1/inspections/1/label", json={"label": "dent"})
        finally:
            line.terminate()
    if os.name != "posix":
        pytest.skip("here, terminating a process kills it")
    shutil.copy(tmp_path / "inspections.sqlite", tmp_path / "copy.sqlite")
    with closing(Log(tmp_path / "copy.sqlite")) as copy:
        assert column(copy, "correction") == ["dent"] and line.returncode == 0


def test_other_pages_and_names_are_refused(serve):
    served = serve()
    for headers in (
        {"origin": "http://localhost:1"},
        {"origin": "null"},
        {"sec-fetch-site": "same-site"},
        {"host": "other.test"},
    ):
        assert served.client.post("/v1/predict", content=GOOD, headers=headers).status_code == 403
        assert served.client.get("/v1/queue", headers=headers).status_code == 403
    assert served.client.get("/v1/queue", headers={"origin": served.url}).status_code == 200


def test_a_token_is_needed_beyond_loopback_and_then_checked(serve, monkeypatch):
    client = serve(token="long enough").client
    for given, status in (("", 401), ("Bearer other", 401), ("Bearer long enough", 200)):
        assert client.get("/v1/queue", headers={"authorization": given}).status_code == status
    assert client.get("/healthz").status_code == 200
    monkeypatch.setattr(socket, "create_server", None)
    with pytest.raises(dht.DHTError, match="needs a token"):
        listen("0.0.0.0", 0, None)


def test_schemathesis_finds_nothing(serve, tmp_path):
    served = serve()
    served.client.post("/v1/predict", content=STAIN)
    words = "run", f"{served.url}/openapi.json", "--max-examples=15", "--seed=0"
    config = "--config-file", Path(__file__).with_name("schemathesis.toml")
    done = subprocess.run(
        [Path(sys.executable).with_name("st"), *config, *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
