import csv
import io
import threading
import zipfile

import pytest
from browsing import answer, visit
from helpers import until
from playwright.sync_api import expect
from station import GOOD, STAIN, UNKNOWN, column, inspect

from dht.core.result import Prediction
from dht.line.inspector import Inspector
from dht.line.product import Product
from dht.store.records import timestamp
from dht.store.shadows import Shadows

MARKUP = "=1+1<img src=x onerror=alert(1)> 钢板"


def test_the_service_warms_the_index_and_answers_meanwhile(serve, log, monkeypatch):
    scan, plans, disk = log.db.scan, [], threading.Event()

    def slowly(query, *values):
        plans.extend(row["detail"] for row in scan(f"EXPLAIN QUERY PLAN {query}", *values))
        assert disk.wait(60)
        return scan(query, *values)

    monkeypatch.setattr(log.db, "scan", slowly)
    client = serve().client
    assert "COVERING INDEX by_time" in until(lambda: plans)[0]
    assert client.post("/v1/predict", content=GOOD).json()["decision"] == "pass"
    disk.set()


def test_yesterdays_reject_is_found_shown_answered_and_exported(serve, page, log, inspector):
    inspect(inspector, STAIN, "a.png", part=MARKUP, lot="L7", station="press")
    inspect(inspector, GOOD, lot="L7")
    log.db.write("UPDATE inspections SET time = ?", timestamp(86_400))
    inspect(inspector, GOOD, lot="L8", times=60)
    troubles, url = [], serve().url
    page.on("console", lambda message: troubles.append(message.text))
    page.on("request", lambda r: r.url.startswith((url, "blob:", "data:")) or troubles.append(r))
    visit(page, f"{url}/#/history")
    rows = page.locator("#rows tbody tr")
    expect(rows).to_have_count(50)
    page.get_by_role("button", name="Older").click()
    expect(rows).to_have_count(12)
    page.select_option("[name=period]", "yesterday")
    expect(page.locator("#yield strong")).to_have_text("50.0%")
    page.locator("#defects button", has_text="stain").click()
    expect(rows).to_have_count(1)
    page.get_by_role("button", name="Clear").click()
    page.fill("[name=lot]", "L7")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(2)
    page.get_by_role("searchbox").fill("钢板")
    page.keyboard.press("Enter")
    expect(rows).to_have_count(1)
    expect(rows.locator("img")).to_be_visible()
    rows.click()
    answer(page, 1, "1")
    expect(page.locator("#about")).to_contain_text("good by early shift")
    page.keyboard.press("Escape")
    expect(rows).to_contain_text("Corrected")

    with page.expect_download() as table:
        page.get_by_role("button", name="CSV").click()
    (row,) = csv.DictReader(io.StringIO(table.value.path().read_text("utf-8-sig")))
    assert [row[name] for name in ("id", "part", "decision", "correction", "operator")] == [
        *("1", f"'{MARKUP}", "reject", "good", "early shift")
    ]
    with page.expect_download() as images:
        page.get_by_role("button", name="Images").click()
    with zipfile.ZipFile(images.value.path()) as files:
        (name,) = files.namelist()
        assert (
            files.read(name) == STAIN and name == "1_-1-1-img-src-x-onerror-alert-1-钢板_reject.png"
        )
    assert troubles == []  # nothing broke the content policy, or left the service


def test_products_views_and_shadows_are_told_apart(serve, page, log, inspector, product):
    inspector.add(Product("bracket", product.path, log, engine="onnxruntime"))
    plate, bracket = (Inspector(log, [each], sample=0) for each in inspector.products)
    inspect(plate, UNKNOWN)
    top = inspect(bracket, GOOD, part="B1", view="top", cycle="c")
    inspect(bracket, UNKNOWN, part="B1", view="side", cycle="c")
    log.releases.add("bracket", "0123456789", product.path, "shadow")
    Shadows(log.db).add(3, "0123456789", Prediction(None, "dent", decision="reject"))
    (served := serve()).client.put("/v1/inspections/1/label", json={"label": "burr"})
    assert served.client.get("/v1/summary").json()["product"] == "plate"
    visit(page, f"{served.url}/#/review?product=bracket")
    expect(page.locator("#about")).to_contain_text("Shadow 01234567 says dent")
    expect(page.locator("#choices button")).to_have_text(["good1", "stain2"])
    expect(page.locator("#yield")).to_have_attribute("title", "0 of 1 part passed")
    page.get_by_role("button", name="top pass").click()
    expect(page.locator("#about")).to_contain_text(f"#{top.id}")
    expect(page.get_by_text("images of passed parts are not kept")).to_be_visible()


@pytest.mark.parametrize("width", [390, 1024])
def test_no_screen_is_wider_than_its_window(serve, page, log, inspector, width):
    inspect(
        inspector, UNKNOWN, "x" * 300, part="y" * 300, lot="z" * 300, station="s" * 300, times=2
    )
    log.answers.add(2, "w" * 100, "early shift")
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(color_scheme="dark")
    visit(page, url := serve().url)
    for screen, sign in (("review", "#about"), ("history", "#rows"), ("try", ".drop")):
        page.goto(f"{url}/#/{screen}")
        expect(page.locator(sign)).to_be_visible()
        assert page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 22)")


def test_every_route_with_data_needs_the_token(serve):
    client = serve(token="long enough").client
    headers = {"authorization": "Bearer long enough"}
    for path, methods in client.get("/openapi.json", headers=headers).json()["paths"].items():
        for method in methods:
            status = client.request(method, path.replace("{", "").replace("}", "")).status_code
            assert (status == 401) != (path in ("/healthz", "/readyz")), path
    assert "script-src 'self';" in client.get("/").headers["content-security-policy"]
    assert client.get("/page/shell.js").status_code == 200
    for name in ("..%2fpages.py", "%2e%2e/%2e%2e/__init__.py", "..%2f..%2fv1/queue"):
        assert client.get(f"/page/{name}").status_code == 404


def test_a_log_is_reviewed_where_its_model_is_not_in_service(serve, log, inspector):
    key = inspect(inspector, UNKNOWN).key
    client = serve(Inspector(log)).client
    assert client.get("/v1/shift").json()["awaiting"] == 1
    choices = client.get(f"/v1/history/{key}").json()["choices"]
    assert [(each["label"], each["is_good"]) for each in choices] == [
        ("good", True),
        ("stain", False),
    ]
    client.put("/v1/inspections/1/label", json={"label": "OK"})
    assert column(log, "correction") == ["good"]
    assert client.get(f"/v1/history/{key}/picture?box=0&box=0&box=97&box=9").status_code == 422
