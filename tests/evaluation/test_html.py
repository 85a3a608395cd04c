import base64
import io
import json

import numpy as np
import pytest
from helpers import FIXTURES, picture, save, write_set
from PIL import Image
from playwright.sync_api import expect

from dht.core.records import Checks, Suspect
from dht.data.audit import Finding
from dht.evaluation.comparison import Comparison
from dht.evaluation.html import write_report

MARKUP = "<img src=x onerror=alert(1)>"
CLASSES = ["good", MARKUP, "划痕", *(f"rolled_in_scale_of_kind_{n}" for n in range(27))]


@pytest.fixture(scope="module")
def report(model_of, evaluation_of, checks, tmp_path_factory):
    """30 classes and 32 errors. The escapes are long strips, with a dark pit near one end."""
    folder = tmp_path_factory.mktemp("钢板")
    model = model_of(dict.fromkeys(CLASSES, 9), checks, max_escape=0.01)
    groups = [(3, MARKUP, "good", "pass"), *((1, n, "anomaly", "reject") for n in CLASSES[1:])]
    groups += [(120, name, name, "pass" if name == "good" else "reject") for name in CLASSES[:9]]
    evaluation = evaluation_of(model, *groups, folder=folder)
    strip = np.full((128, 1024), 200, np.uint8)
    strip[76:84, 972:980] = 0
    for sample in evaluation.samples[:3]:
        save(sample.path, strip)
    copies = Finding("copy", "Copies.", [[f"set{s}/{n}.png" for n in range(15)] for s in range(8)])
    comparison = Comparison(evaluation, evaluation, 0)
    write_report(folder / "r.html", "Training", evaluation, [copies], comparison=comparison)
    return folder / "r.html"


def test_names_stay_text_and_nothing_is_fetched(page, report):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    expect(page.locator("h1 + .verdict.bad > b")).to_contain_text("Not fit.")
    expect(page.locator(".matrix").first).to_contain_text(MARKUP)
    expect(cell := page.locator("#cell-1-0")).to_be_hidden()
    page.click("a[href='#cell-1-0']")
    expect(cell).to_be_visible()
    expect(page.locator("li code")).to_have_text("dht audit")
    assert "`" not in page.inner_text("body")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]


def test_every_error_and_copy_is_named_and_a_strip_is_seen_close_up(page, report):
    page.goto(report.as_uri())
    paths = page.locator("#worst .path").all_text_contents()
    assert len(set(paths)) == 32 and paths[0] == str(report.parent / MARKUP / "2.png")
    assert all(f"set{number}/14.png" in page.text_content("body") for number in range(8))
    whole, close_up = page.locator("#worst figure").first.locator("img").all()
    assert min(whole.bounding_box()["height"], close_up.bounding_box()["height"]) > 150
    pixels = Image.open(io.BytesIO(base64.b64decode(close_up.get_attribute("src").split(",")[1])))
    assert (np.asarray(pixels.convert("L")) < 60).sum() > 15 * 15


@pytest.mark.parametrize(("width", "media"), [(360, "screen"), (680, "print")])
def test_tables_are_whole_on_a_phone_and_on_paper(page, report, width, media):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    page.goto(report.as_uri())
    edges = page.locator("table").evaluate_all(
        "all => all.map(t => t.getBoundingClientRect().right)"
    )
    assert max(edges) <= width
    assert sum(map(int, page.locator(".matrix a").all_inner_texts())) == 32 + 9 * 120
    assert page.locator("#worst details figure").last.is_visible() == (media == "print")


def test_the_theme_follows_the_reader_but_paper_is_white(page, report):
    page.goto(report.as_uri())
    for media, colour in (("screen", "rgb(20, 24, 31)"), ("print", "rgb(255, 255, 255)")):
        page.emulate_media(media=media, color_scheme="dark")
        expect(page.locator("body")).to_have_css("background-color", colour)


def test_a_suspect_among_the_good_parts_is_pictured(small_model, evaluation_of, tmp_path):
    suspect = Suspect(image=str(FIXTURES / "stain.png"), anomaly_score=2.5)
    evaluation = evaluation_of(small_model.with_manifest(checks=Checks(suspects=[suspect])))
    write_report(tmp_path / "r.html", "Audit", evaluation, is_audit=True)
    box, suspects = (tmp_path / "r.html").read_text().split('id="suspects"')
    assert "needs a look" in box and "data:image/jpeg" in suspects and suspect.image in suspects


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
