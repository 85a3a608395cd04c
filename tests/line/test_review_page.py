import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

from helpers import encoded, picture, save, stranger, until
from playwright.sync_api import expect

NEW = "<img src=x onerror=alert(1)> 压痕"


def send(served, image, name="part.png"):
    return served.client.post("/v1/predict", files={"image": (name, encoded(image))}).json()


def test_an_unknown_defect_is_queued_named_and_then_recognised(serve, page, log, data, cli):
    served = serve()
    assert {send(served, stranger(n), f"größe {n}.png")["decision"] for n in range(8)} == {"review"}
    page.goto(served.url)
    expect(page.locator("#awaiting")).to_have_text("8")
    expect(page.locator("#about")).to_contain_text("größe 0.png")
    page.keyboard.press("n")
    page.keyboard.type(NEW)
    page.keyboard.press("Enter")
    for number in range(1, 8):
        expect(page.locator("#about")).to_contain_text(f"größe {number}.png")
        expect(page.locator("#choices")).to_contain_text(NEW)
        page.keyboard.press("4")
    expect(page.locator("#empty")).to_be_visible()

    old = served.slot.model.hash
    result = cli("train", data, "--corrections", log.path, "--out", served.path)
    assert result.code == 0 and f"old ({old[:8]})" in result.out
    until(lambda: served.slot.model.hash != old)
    assert send(served, stranger(20))["label"] == NEW
    expect(page.locator("#recent")).to_contain_text(NEW)


def test_keys_confirm_change_and_set_aside(serve, page, log):
    served, log.sample = serve(), 1
    for seed in (700, 701):
        send(served, picture("good", seed))
    page.goto(served.url)
    for shown, key in (("#1", "Enter"), ("#2", "u"), ("#1", "2"), ("#2", "x")):
        expect(page.locator("#about")).to_contain_text(shown)
        page.keyboard.press(key)
    expect(page.locator("#escapes")).to_have_text("1 of 1")
    expect(page.locator("#awaiting")).to_have_text("0")
    assert [row[0] for row in log.rows("SELECT correction FROM inspections")] == ["pit", None]


def test_trying_an_image_behind_a_token(serve, page, log, tmp_path):
    page.goto(serve(token="long enough").url)
    page.fill("#token", "long enough")
    page.keyboard.press("Enter")
    expect(page.locator("#sign-in")).to_be_hidden()
    page.set_input_files("#file", save(tmp_path / "a.png", picture("pit", 700)))
    expect(page.locator("#answer")).to_contain_text("reject pit")
    expect(page.locator("#tried")).to_be_visible()
    assert not log.rows("SELECT * FROM inspections")


def test_another_page_can_neither_read_nor_write(serve, page, log, tmp_path):
    served = serve()
    send(served, stranger())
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
    assert len(log.rows("SELECT * FROM inspections")) == 1
