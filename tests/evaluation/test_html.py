import base64
import io
import json
import re

import numpy as np
import pytest
from helpers import FIXTURES, picture, save, write_set
from PIL import Image
from playwright.sync_api import expect

from dht.core.records import Checks, Suspect
from dht.data.audit import Finding
from dht.data.decode import decode
from dht.data.survey import digest_of
from dht.evaluation.comparison import Comparison, compare_on_data
from dht.evaluation.evaluation import decisive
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


def test_no_flattering_result_gets_a_green_headline(page, model_of, evaluation_of, tmp_path):
    good, pits = (40, "good", "good", "pass"), (100, "pit", "pit", "reject")
    sound = good, pits, (10, "scratch", "scratch", "reject")
    model = model_of()
    strict = model_of({"good": 40, "pit": 120, "scratch": 30}, max_escape_of={"pit": 0.01})
    leak = Finding("leak", "Copies.", [["train/a.png", "test/a.png"]])
    cases = {
        "Fit. ": evaluation_of(model, *sound),
        "Not fit. .*leak": decisive(*[evaluation_of(model, *sound)] * 2, [leak]),
        "Not fit. .*3 of 13 'scratch'": evaluation_of(
            model, *sound, (3, "scratch", "good", "pass")
        ),
        "Not fit. .*limit of 1%": evaluation_of(strict, *sound, (3, "pit", "good", "pass")),
        "Not fit. .*27 of 67 good": evaluation_of(model, *sound, (27, "good", "pit", "reject")),
        "Not fit. No good part": evaluation_of(model, *sound[1:]),
    }
    colours = []
    for headline, evaluation in cases.items():
        write_report(tmp_path / "r.html", "Training", evaluation)
        page.goto((tmp_path / "r.html").as_uri())
        expect(page.locator("h1 + .verdict > b")).to_have_text(re.compile(f"^{headline}"))
        colours.append(
            page.locator("h1 + .verdict").evaluate("e => getComputedStyle(e).background")
        )
    assert colours[0] not in colours[1:]


def test_a_class_that_got_worse_shows_beside_a_gain(page, model_of, evaluation_of, tmp_path):
    good, model = (50, "good", "good", "pass"), model_of()
    old, new = (
        evaluation_of(model, good, (50, "pit", pit, "reject"), (4, "scratch", scratch, "reject"))
        for pit, scratch in (("scratch", "scratch"), ("pit", "pit"))
    )
    write_report(tmp_path / "r.html", "Training", new, comparison=Comparison(old, new, 0))
    page.goto((tmp_path / "r.html").as_uri())
    expect(page.locator("#comparison.bad")).to_contain_text("4 of 4 'scratch' parts")
    changes = page.locator("#comparison + table + table td:last-child")
    expect(changes).to_have_text(["same", "better", "worse"])


def test_a_comparison_leaves_out_copies_and_ignores_spelling(page, small_model, tmp_path):
    data = tmp_path / "data"
    for name, seeds in {"good": (50, 700, 701), "Stain": (52, 700, 702)}.items():
        for seed in seeds:
            save(data / name / f"{seed}.png", picture(name.lower(), seed))
    new = small_model.with_manifest(trained_on=[digest_of(decode(data / "Stain/700.png"))])
    comparison = compare_on_data(small_model, new, data)
    write_report(tmp_path / "r.html", "Comparison", comparison.new, comparison=comparison)
    page.goto((tmp_path / "r.html").as_uri())
    expect(page.locator("#comparison")).to_contain_text(re.compile(r"5 images.* 1 "))
    expect(page.locator("#comparison + table td:nth-child(2)")).to_have_text(["100.0%"] * 2)


def test_counts_say_whether_they_are_of_parts_or_images(page, model_of, evaluation_of, tmp_path):
    groups = (40, "good", "good", "pass"), (6, "pit", "good", "pass"), (24, "pit", "pit", "reject")
    evaluation = evaluation_of(model_of(), *groups, parts=np.arange(70) // 2)
    write_report(tmp_path / "r.html", "Training", evaluation)
    page.goto((tmp_path / "r.html").as_uri())
    for unit, count in (("parts", "15"), ("images", "30")):
        table = page.locator("table", has=page.locator(f"th:nth-child(2):text-is('{unit}')")).first
        expect(table.locator("tr", has_text="pit").locator("> :nth-child(2)")).to_have_text(count)
    expect(page.locator("h1 + .verdict")).to_contain_text("3 of 15 defective parts")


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
