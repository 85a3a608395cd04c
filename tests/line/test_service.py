import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES, encoded, picture, until
from PIL import Image

import dht
from dht.line import service

GOOD, PIT = encoded(picture("good", 700)), encoded(picture("pit", 700))


def test_raw_and_multipart_give_the_products_result_and_are_logged(serve, model, log):
    client, exif = serve().client, Image.Exif()
    exif[274] = 6
    turned = encoded(np.rot90(picture("scratch", 701)), "JPEG", exif=exif, quality=95)
    raw = client.post("/v1/predict?part=P1&lot=L'7", content=turned).json()
    form = client.post(
        "/v1/predict", files={"file": ("größe.jpg", turned)}, data={"station": "S"}
    ).json()
    assert raw["probabilities"] == form["probabilities"] == model.predict_one(turned).probabilities
    rows = log.rows("SELECT id, image, part, lot, station, model FROM inspections")
    assert [tuple(row) for row in rows] == [
        (raw["id"], None, "P1", "L'7", None, model.hash),
        (form["id"], "größe.jpg", None, None, "S", model.hash),
    ]
    assert 'label="scratch"} 2.0' in client.get("/metrics").text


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
        (400, {"files": {"a": GOOD, "b": PIT}}),
    ):
        response = client.post("/v1/predict", **request)
        assert (response.status_code, response.json()["decision"]) == (status, "error")
    assert client.post("/v1/predict", content=GOOD).json()["decision"] == "pass"


def test_a_full_queue_answers_503_and_recovers(serve):
    served = serve(queue=1)
    with socket.create_connection(("127.0.0.1", served.port)) as slow:
        slow.sendall(b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\nx")
        until(lambda: served.client.get("/readyz").status_code == 503)
        assert served.client.post("/v1/predict", content=GOOD).status_code == 503
        assert served.client.get("/healthz").status_code == 200
    until(lambda: served.client.post("/v1/predict", content=GOOD).status_code == 200)


def test_a_part_that_cannot_be_logged_does_not_pass(serve, log):
    client = serve().client
    log.rows("PRAGMA query_only = ON")
    response = client.post("/v1/predict", content=GOOD)
    assert (response.status_code, response.json()["decision"]) == (503, "error")


def test_a_new_model_comes_in_without_a_lost_request(serve, model):
    served, newer = serve(), model.with_limits(max_escape=0.02)

    def ask_until_swapped(_):
        answers = []
        until(
            lambda: (
                answers.append(served.client.post("/v1/predict", content=PIT).json())
                or answers[-1]["model"] == newer.hash
            )
        )
        return answers

    with ThreadPoolExecutor(4) as pool:
        asking = pool.map(ask_until_swapped, range(4))
        newer.save(served.path)
        assert {answer["label"] for answers in asking for answer in answers} == {"pit"}


def test_a_damaged_or_failing_model_leaves_the_old_in_service(serve, model, data):
    served = serve(golden=data / "test")
    for content, cause in (
        (b"half", "damaged"),
        ((FIXTURES / "format-1.dht").read_bytes(), "golden sample"),
    ):
        served.path.write_bytes(content)
        response = served.client.post("/v1/reload")
        assert response.status_code == 409 and cause in response.json()["error"]
        assert served.client.post("/v1/predict", content=PIT).json()["model"] == model.hash
        assert cause in served.client.get("/v1/summary").json()["alerts"][0]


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
        service.listen("0.0.0.0", 0, None)


def test_schemathesis_finds_nothing(serve, tmp_path):
    served = serve()
    served.client.post("/v1/predict", content=PIT)
    words = "run", f"{served.url}/openapi.json", "--max-examples=25", "--seed=0"
    config = "--config-file", Path(__file__).with_name("schemathesis.toml")
    done = subprocess.run(
        [Path(sys.executable).with_name("st"), *config, *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
