import threading
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

from helpers import FIXTURES, encoded, picture, stranger, until
from playwright.sync_api import expect
from station import GOOD, UNKNOWN, column, inspect

from dht.data.decode import decode
from dht.data.survey import digest_of
from dht.line.inspector import Capture, Inspector
from dht.line.product import Product
from dht.store.log import Log

NEW = "<img src=x onerror=alert(1)> 压痕"


def shown(page, text):
    expect(page.locator("#about")).to_contain_text(text)


def hold(page, pattern):
    """The requests that match, which wait until they are told to go on."""
    held = []
    page.route(pattern, lambda route: held.append(route))
    return held


def test_an_unknown_defect_is_queued_named_and_then_recognised(
    serve, page, log, model, data, cli, tmp_path
):
    model.save(path := tmp_path / "served.dht")
    served = serve(inspector := Inspector(log, [Product("served", path, log)], sample=0))
    for number in range(8):
        capture = Capture(encoded(stranger(number)), f"größe {number}.png")
        judgement = inspector.judge(capture, inspector.model())
        assert judgement.result.decision != "pass"
        log.inspections.add(judgement, "review")
    page.goto(served.url)
    expect(page.locator("#awaiting")).to_have_text("8")
    shown(page, "größe 0.png")
    page.keyboard.press("n")
    page.keyboard.type(NEW)
    page.keyboard.press("Enter")
    for number in range(1, 8):
        shown(page, f"größe {number}.png")
        expect(page.locator("#choices")).to_contain_text(NEW)
        page.keyboard.press("4")
    expect(page.locator("#empty")).to_be_visible()
    torn = picture("good", 800)
    torn[30:70, 30:70] = 255
    route = f"/v1/inspections/{inspect(inspector, encoded(torn)).id}/label"
    assert served.client.put(route, json={"label": "anomaly"}).status_code == 200

    result = cli("train", data, "--corrections", log.path, "--out", path)
    assert result.code == 0 and model.hash[:8] in result.out
    until(lambda: inspector.model().model.hash != model.hash)
    manifest = inspector.model().model.manifest
    assert digest_of(decode(torn)) in manifest.trained_on and manifest.labels.count("anomaly") == 1
    assert inspect(inspector, encoded(torn)).decision != "pass"
    assert inspect(inspector, encoded(stranger(20))).to_dict()["label"] == NEW
    expect(page.locator("#recent")).to_contain_text(NEW)


def test_keys_confirm_change_and_set_aside(serve, page, log, inspector):
    inspector.sample = 1
    inspect(inspector, GOOD, times=2)
    page.goto(serve().url)
    expect(page.locator("#provisional")).to_have_text(inspector.model().provisional)
    page.fill("#operator", "late shift")
    page.keyboard.press("Escape")
    for number, key in (("#1", "Enter"), ("#2", "u"), ("#1", "2"), ("#2", "x")):
        shown(page, number)
        page.keyboard.press(key)
    expect(page.locator("#escapes")).to_have_text("1 of 1")
    expect(page.locator("#awaiting")).to_have_text("0")
    assert column(log, "correction") == ["stain", None]
    assert column(log, "operator", "answers") == ["late shift"] * 3


def test_typing_and_double_clicks_answer_no_other_part(serve, page, log, inspector):
    inspect(inspector, UNKNOWN, times=4)
    held = hold(page, "**/inspections/2/image*")
    page.goto(serve().url)
    shown(page, "#1")
    log.answers.add(1, "burr", "early shift")
    page.keyboard.press("2")
    expect(page.locator("#status")).to_contain_text("early shift had answered burr")
    page.keyboard.type("nfl")
    until(lambda: page.wait_for_timeout(1) or held)[0].continue_()
    shown(page, "#2")
    page.keyboard.type("ux 1")
    page.get_by_role("button", name="Save").click()
    shown(page, "#3")
    page.locator("#choices button").nth(1).click()
    shown(page, "#4")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.keyboard.press("x")
    expect(page.locator("#empty")).to_be_visible()
    assert column(log, "correction") == ["stain", "flux 1", "good", None]


def test_an_answer_never_lands_in_another_log(serve, page, inspector, product, tmp_path):
    inspect(inspector, UNKNOWN, "old.png")
    page.goto((served := serve()).url)
    shown(page, "old.png")
    held = hold(page, "**/summary")
    until(lambda: page.wait_for_timeout(1) or held)
    served.stop()
    with closing(Log(tmp_path / "other.sqlite")) as other:
        inspect(inspector := Inspector(other, [product]), UNKNOWN, "new.png")
        served = serve(inspector, served.port)
        page.keyboard.press("1")
        expect(page.locator("#status")).to_contain_text("another log")
        held[0].continue_()
        shown(page, "new.png")
        assert column(other, "reviewed") == [None]
        served.stop()


def test_trying_images_behind_a_token_shows_the_last_ones_verdict(serve, page, log):
    page.goto(serve(token="long enough").url)
    page.fill("#token", "long enough")
    page.keyboard.press("Enter")
    expect(page.locator("#sign-in")).to_be_hidden()
    held = hold(page, "**/try")
    for name in ("good.png", "stain.png"):
        page.set_input_files("#file", FIXTURES / name)
    until(lambda: page.wait_for_timeout(1) or len(held) == 2)
    for route in reversed(held):
        with page.expect_request_finished(lambda request: request.url.endswith("try")):
            route.continue_()
        page.wait_for_timeout(50)
        expect(page.locator("#answer")).to_contain_text("stain.png: reject stain")
    expect(page.locator("#tried")).to_be_visible()
    assert not column(log, "id")


def test_another_page_can_neither_read_nor_write(serve, page, log, inspector, tmp_path):
    served = serve()
    inspect(inspector, UNKNOWN)
    (tmp_path / "index.html").write_text("<p>another page")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        outcomes = page.evaluate(
            """async (url) => (await Promise.allSettled([
                fetch(`${url}/v1/queue`),
                fetch(`${url}/v1/predict`, {method: "POST", mode: "no-cors", body: "x"}),
                Object.assign(new Image(), {src: `${url}/v1/inspections/1/image`}).decode(),
            ])).map((outcome) => outcome.status)""",
            served.url,
        )
        page.close()
        other.shutdown()
    assert outcomes == ["rejected"] * 3
    assert column(log, "id") == [1]
