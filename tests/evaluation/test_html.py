import json

from helpers import picture, save, write_set
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_report_in_a_browser(cli, page, tmp_path):
    kinds = {"good": "good", "划痕": "scratch", MARKUP: "pit"}
    data = write_set(tmp_path / "钢板", dict.fromkeys(kinds, 16), lambda k, n: picture(kinds[k], n))
    save(data / "good" / "größe 1.png", picture("scratch", 99))
    assert cli("train", data, "--out", "m.dht", "--size", 192).code == 0
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "m.report.html").as_uri())

    expect(page.locator("h1 + .verdict")).to_contain_text("defective parts escaped")
    expect(page.locator(".matrix")).to_contain_text(MARKUP)
    expect(page.locator(".gallery.large figcaption").first).to_contain_text("größe 1.png")
    cell = page.locator("#cell-1-2")
    expect(cell).to_be_hidden()
    page.click("a[href='#cell-1-2']")
    expect(cell).to_contain_text("größe 1.png")
    expect(cell).to_be_visible()
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("svg").count() == 2
    assert [url for url in requests if not url.startswith("data:")] == [
        (tmp_path / "m.report.html").as_uri()
    ]
    assert page.pdf().startswith(b"%PDF")


def test_audit_ranks_wrong_labels_first(cli, tmp_path):
    data = write_set(tmp_path / "data", {"good": 30, "pit": 30})
    wrong = {
        str(save(data / "good/x.png", picture("pit", 77))),
        str(save(data / "pit/y.png", picture("good", 77))),
    }
    found = json.loads(cli("audit", data, "--json").out)
    assert {each["image"] for each in found["suspects"][:2]} == wrong
    assert "x.png" in (tmp_path / "audit.report.html").read_text()
    assert cli("audit", data, "--quick").out == "Nothing found.\n"
