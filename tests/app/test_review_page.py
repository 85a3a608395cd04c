import threading
from contextlib import closing
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from browsing import answer, hold, ready, visit, wait
from helpers import FIXTURES, encoded, picture, stranger, until
from playwright.sync_api import expect
from station import GOOD, STAIN, UNKNOWN, column, inspect

import dht
from dht.data.decode import decode
from dht.data.survey import digest_of
from dht.line.inspector import Capture, Inspector
from dht.line.product import Product
from dht.store.log import Log

NEW = "<img src=x onerror=alert(1)> 压痕"
EMPTY = "Nothing awaits review"


@pytest.fixture
def other_page(browser):
    with closing(browser.new_page(viewport={"width": 900, "height": 700})) as page:
        yield page


def told(log, number):
    return [(each.operator, each.label, each.counts) for each in log.answers.of(number)]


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
    visit(page, served.url)
    expect(page.locator("#awaiting strong")).to_have_text("8")
    expect(page.locator("#about")).to_contain_text("größe 0.png")
    answer(page, 1, "n")
    page.keyboard.type(NEW)
    page.keyboard.press("Enter")
    for number in range(2, 9):
        answer(page, number, "4")
    expect(page.get_by_text(EMPTY)).to_be_visible()
    expect(page.locator("#recent")).to_contain_text(NEW)
    page.goto("about:blank")
    torn = picture("good", 800)
    torn[30:70, 30:70] = 255
    route = f"/v1/inspections/{inspect(inspector, encoded(torn)).id}/label"
    assert served.client.put(route, json={"label": "anomaly"}).status_code == 200

    result = cli("train", data, "--corrections", log.path, "--product", "served", "--out", path)
    assert result.code == 0 and model.hash[:8] in result.out
    until(lambda: inspector.model().model.hash != model.hash)
    manifest = inspector.model().model.manifest
    assert digest_of(decode(torn)) in manifest.trained_on and manifest.labels.count("anomaly") == 1
    assert inspect(inspector, encoded(torn)).decision != "pass"
    assert inspect(inspector, encoded(stranger(20))).to_dict()["label"] == NEW


def test_every_answer_has_a_name_and_any_can_be_changed(serve, page, log, inspector):
    inspector.sample = 1
    inspect(inspector, GOOD, times=5)
    page.goto(serve().url)
    answer(page, 1, "Enter")
    page.keyboard.type("late shift 12")
    assert not column(log, "id", "answers")
    page.keyboard.press("Enter")
    for number, key in ((2, "ArrowRight"), (3, "x"), (4, "1"), (5, "u"), (4, "u"), (3, "u")):
        answer(page, number, key)
    answer(page, 1, "2")
    ready(page, 5)
    page.get_by_title("Change the answer for #3").click()
    answer(page, 3, "1")
    answer(page, 5, "x")
    ready(page, 2)
    expect(page.locator("#escapes strong")).to_have_text("1 of 3")
    assert column(log, "correction") == ["stain", None, "good", "good", None]
    assert column(log, "operator", "answers") == ["late shift 12"] * 6


def test_two_operators_get_their_own_parts_and_see_any_conflict(
    serve, page, other_page, log, inspector
):
    inspect(inspector, UNKNOWN, times=2)
    ready(visit(page, url := serve().url), 1)
    answer(visit(other_page, url, "late shift"), 2, "1")
    expect(other_page.get_by_text("The rest is with others")).to_be_visible()

    other_page.goto(f"{url}/#/history?part={log.inspections.get(1).key}")
    answer(other_page, 1, "1")
    expect(other_page.locator("#about")).to_contain_text("good by late shift")
    other_page.goto(url)
    expect(other_page.locator("#recent button")).to_have_count(2)
    answer(page, 1, "2")
    expect(page.locator("#conflict")).to_contain_text("late shift answered this part too")
    for key in ("Enter", "2", "ArrowRight"):  # hands that are ahead of the eyes settle nothing
        page.keyboard.press(key)
    both = [("late shift", "good", True), ("early shift", "stain", False)]
    assert told(log, 1) == both and column(log, "correction")[0] == "good"
    page.get_by_role("button", name="Use mine").click()
    expect(other_page.get_by_text("early shift changed your answer for #1")).to_be_visible()
    assert told(log, 1) == [*both, ("early shift", "stain", True)]


def test_typing_and_double_clicks_answer_no_other_part(serve, page, log, inspector):
    second = [inspect(inspector, UNKNOWN) for _ in range(4)][1]
    held = hold(page, f"**/{second.key}/picture*")
    answer(visit(page, serve().url), 1, "2")
    expect(page.locator("#about")).to_contain_text("#2")
    page.keyboard.type("1nfl")
    page.keyboard.press("Enter")  # neither this nor the 1 can mean a picture that is not there
    wait(page, lambda: held)[0].continue_()
    ready(page, 2)
    page.keyboard.type("ux 1")
    page.keyboard.press("Enter")
    ready(page, 3)
    page.locator("#choices button").first.click()
    ready(page, 4)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.keyboard.type("xn")
    expect(page.get_by_text(EMPTY)).to_be_visible()
    page.keyboard.type("ux")
    expect(page.locator("#new-class")).to_have_value("ux")
    assert column(log, "label", "answers") == ["stain", "flux 1", "good", None]


def test_a_key_that_bounces_does_not_answer_the_next_part(serve, page, log, inspector):
    inspect(inspector, UNKNOWN, times=2)
    ready(visit(page, serve().url), 1)
    page.evaluate(
        """() => new MutationObserver(([{target}]) => target.dataset.shown && requestAnimationFrame(
            () => target.dispatchEvent(new KeyboardEvent("keydown", {key: "1", bubbles: true}))
        )).observe(document.querySelector(".viewer"), {attributeFilter: ["data-shown"]})"""
    )
    page.keyboard.press("1")
    ready(page, 2)
    assert column(log, "correction") == ["good", None]


def test_classes_are_named_by_mouse_and_keep_their_keys(serve, page, log, inspector, product):
    inspect(inspector, UNKNOWN, times=4)
    visit(page, serve().url)
    for number, name in ((1, "weld"), (2, "burr"), (3, "OK")):
        ready(page, number)
        page.fill("#new-class", name)
        page.get_by_role("button", name="Save").click()
    ready(page, 4)
    assert column(log, "correction") == ["weld", "burr", "good", None]
    log.answers.add(1, "good")  # so that nothing is a weld any more
    page.reload()
    expect(page.locator("#choices button")).to_have_text(["good1", "stain2", "burr4"])
    answer(page, 4, "4")
    expect(page.locator("#status")).to_contain_text("#4 is saved as burr")
    expect(page.locator("#escapes strong")).to_have_text("0 of 0")


def test_an_answer_never_lands_in_another_log(serve, page, inspector, product, tmp_path):
    inspect(inspector, UNKNOWN, "old.png")
    ready(visit(page, (served := serve()).url), 1)
    served.stop()
    page.keyboard.press("1")
    with closing(Log(tmp_path / "other.sqlite")) as other:
        inspect(inspector := Inspector(other, [product]), UNKNOWN, "new.png")
        served = serve(inspector, served.port)
        expect(page.get_by_role("alert").filter(has_text="another log")).to_be_visible()
        expect(page.locator("#about")).to_contain_text("new.png")
        assert column(other, "reviewed") == [None]
        served.stop()


def test_a_lost_service_is_told_of_and_no_answer_is_lost_or_doubled(serve, page, log, inspector):
    inspect(inspector, UNKNOWN, times=3)
    page.set_viewport_size({"width": 390, "height": 600})
    ready(visit(page, (served := serve()).url), 1)
    page.locator("#recent").scroll_into_view_if_needed()
    served.stop()
    page.keyboard.press("1")
    expect(page.locator("#connection")).to_contain_text("cannot be reached")
    expect(page.locator("#connection")).to_be_in_viewport(ratio=1)
    expect(page.locator("#unsaved")).to_contain_text("not saved yet")
    serve(inspector, served.port)
    ready(page, 2)
    expect(page.locator("#connection")).to_be_hidden()

    page.route("**/label", lambda route: (route.fetch(), route.abort()), times=1)
    page.keyboard.press("2")  # which is saved, though the page never hears so
    ready(page, 3)
    assert column(log, "label", "answers") == ["good", "stain"]

    held = hold(page, "**/v1/app")
    expect(page.locator("#connection")).to_contain_text("not answering")
    wait(page, lambda: held[1:])[0].continue_()
    expect(page.locator("#connection")).to_be_hidden()


def test_a_wrong_token_is_named_and_each_tried_image_keeps_its_verdict(serve, page, log):
    page.goto(f"{serve(token='long enough ü').url}/#/try")
    for token in ("a wrong one", "long enough ü"):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("That token is wrong")).to_be_visible(visible="wrong" in token)
    held = hold(page, "**/v1/try*")
    for name in ("good.png", "stain.png"):
        page.set_input_files("#file", FIXTURES / name)
    wait(page, lambda: len(held) == 2)
    trials = page.locator("#trials button")
    held[1].continue_()
    expect(trials).to_have_text(["stain.pngstainreject", "good.pngWaiting"])
    held[0].continue_()
    expect(trials).to_have_text(["stain.pngstainreject", "good.pnggoodpass"])
    expect(page.locator("#result .decision")).to_have_text("reject")
    expect(page.locator("#result")).to_contain_text("stain.png")
    expect(page.locator("[data-shown] img.preview")).to_be_visible()
    assert not column(log, "id")


def test_the_yield_outlives_a_change_of_model_which_is_marked(
    serve, page, inspector, product, tmp_path
):
    inspect(inspector, GOOD, times=3)
    inspect(inspector, STAIN)
    visit(page, serve().url)
    expect(page.locator("#yield strong")).to_have_text("75.0%")
    dht.load(product.path).with_limits(max_escape=0.2).save(tmp_path / "new.dht")
    new = product.release(tmp_path / "new.dht", "early shift").model.hash
    expect(page.locator("#models")).to_contain_text("New model at")
    expect(page.locator("#yield strong")).to_have_text("75.0%")
    page.locator("#models").click()
    expect(page.get_by_role("dialog")).to_contain_text(product.live.provisional)
    page.keyboard.press("Escape")
    page.get_by_role("link", name="History").click()
    expect(page.locator("#changes li")).to_contain_text(f"{new[:8]}, by early shift")
    expect(page.locator("#figures #yield strong")).to_have_text("75.0%")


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
