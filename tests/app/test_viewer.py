import io
import json
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from browsing import ready, visit
from helpers import encoded
from PIL import Image
from playwright.sync_api import expect
from station import GOOD, UNKNOWN, inspect

from dht.app.pictures import Look, Pictures
from dht.core.geometry import Box, Polygon
from dht.line.inspector import Capture
from dht.runtime.heatmaps import viewable
from dht.store.corrections import corrections
from dht.store.records import StoredImage


def queue(inspector, pixels, x=0, y=0):
    """Logs the pixels for review, with the model's evidence at x, y."""
    made = inspector.judge(Capture(UNKNOWN), inspector.model())
    image = StoredImage(encoded(pixels, "TIFF"), np.zeros((2, 2), "f4"), None)
    result = replace(made.result, peak={"x": x, "y": y}, regions=[])
    return inspector.log.inspections.add(replace(made, result=result, image=image), "review")


def on_screen(page):
    return np.asarray(
        Image.open(io.BytesIO(page.locator(".stage").first.screenshot())).convert("L")
    )


def twelve_bit(shape):
    pixels = np.random.default_rng(0).integers(1000, 1400, shape, np.uint16)
    pixels[3, 3] = 65535
    return pixels


def test_a_strip_opens_at_its_defect_and_a_deep_image_has_contrast(serve, page, inspector):
    strip = np.full((100, 6000), 128, np.uint8)
    strip[48:52, 5900:5904] = 255
    queue(inspector, strip, 5902, 50)
    queue(inspector, twelve_bit((80, 80)))
    ready(visit(page, serve().url), 1)
    seen = on_screen(page)[:-50]  # above the overview
    assert (seen[:, 20] == 128).sum() >= 140 and (seen > 240).sum() >= 25
    page.keyboard.press("ArrowRight")
    ready(page, 2)
    middle = on_screen(page)[200:400, 250:450]
    assert 100 < middle.mean() < 155 and middle.std() > 40
    page.keyboard.press("c")
    page.get_by_role("button", name="Full range").click()
    expect(page.locator(".contrast output").last).to_have_text("65535")
    assert on_screen(page)[200:400, 250:450].max() < 5


def test_one_pixel_of_twelve_million_can_be_seen_and_read(serve, page, inspector):
    pixels = np.full((3000, 4000), 100, np.uint8)
    pixels[2000, 3000] = 250
    inspect(inspector, GOOD)
    queue(inspector, pixels, 3000, 2000)
    ready(visit(page, serve().url), 2)
    page.keyboard.type("z+++")
    expect(page.locator("img.detail")).to_be_visible()
    scale = int(page.locator(".zoom").inner_text()[:-1]) / 100
    assert scale > 30 and (on_screen(page) == 250).sum() == pytest.approx(scale**2, rel=0.1)
    box = page.locator(".stage").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2 + 10, box["y"] + box["height"] / 2 + 10)
    expect(page.locator(".readout")).to_have_text("3000, 2000 = 250")
    page.keyboard.type("gf")
    main, good = (page.locator("img.preview").nth(index) for index in (0, 1))
    expect(good).to_be_visible()
    assert good.bounding_box()["width"] == pytest.approx(main.bounding_box()["width"], abs=2)


def test_what_is_drawn_is_saved_in_the_images_pixels_and_trained_on(serve, page, log, inspector):
    queue(inspector, np.full((100, 100), 128, np.uint8))
    ready(visit(page, serve().url), 1)
    image = page.locator("img.preview").bounding_box()

    def at(x, y):
        return image["x"] + x * image["width"] / 100, image["y"] + y * image["height"] / 100

    def drag(start, end):
        page.mouse.move(*at(*start))
        page.mouse.down()
        page.mouse.move(*at(*end), steps=2)
        page.mouse.up()

    page.keyboard.press("b")
    drag((30, 30), (10, 10))
    drag((80, 10), (90, 20))
    page.keyboard.press("Delete")
    page.keyboard.press("p")
    for point in ((50, 50), (80, 50), (80, 80)):
        page.mouse.click(*at(*point))
    page.keyboard.press("Enter")  # which closes the polygon, and answers nothing
    page.keyboard.press("v")
    drag((65, 65), (50, 80))  # a new corner, from the middle of a side
    drag((20, 20), (25, 20))
    drag((35, 30), (40, 104))
    page.keyboard.press("2")
    expect(page.locator("#status")).to_contain_text("saved as stain")
    (sample,) = corrections(log.path)
    assert [(each.label, each.shape) for each in sample.annotations] == [
        ("stain", Box(15, 10, 40, 100)),
        ("stain", Polygon.of([50, 50, 80, 50, 80, 80, 50, 80])),
    ]
    page.keyboard.press("u")
    expect(page.locator(".shape")).to_have_count(2)


def test_fingers_pinch_and_draw(serve, browser, inspector):
    queue(inspector, np.full((100, 100), 128, np.uint8))
    with closing(browser.new_page(viewport={"width": 1024, "height": 768}, has_touch=True)) as page:
        ready(visit(page, serve().url), 1)
        screen = page.context.new_cdp_session(page)

        def swipe(*moments):
            for kind, places in zip(("Start", "Move", "Move", "End"), (*moments, []), strict=True):
                points = [{"x": x, "y": y} for x, y in places]
                screen.send(
                    "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points}
                )
                page.evaluate("new Promise(requestAnimationFrame)")

        before = page.locator("img.preview").bounding_box()["width"]
        swipe(*([(400 - apart, 400), (400 + apart, 400)] for apart in (50, 75, 100)))
        zoomed = page.locator("img.preview").bounding_box()
        assert zoomed["width"] == pytest.approx(2 * before, rel=0.05)
        page.get_by_role("button", name="Draw a box").tap()
        swipe([(300, 300)], [(350, 350)], [(420, 380)])
        assert page.locator(".shape").bounding_box()["width"] == pytest.approx(120, abs=20)
        assert page.locator("img.preview").bounding_box() == zoomed


def shown(pixels, **look):
    response = Pictures().respond(0, lambda: pixels.reshape(*pixels.shape[:2], -1), Look(**look))
    info = json.loads(response.headers["picture-info"])
    return np.asarray(Image.open(io.BytesIO(response.body))), info


def test_pictures_keep_colour_strips_and_exact_pixels():
    colour = np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8)
    assert np.array_equal(shown(colour, box=[10, 5, 30, 25])[0], colour[5:25, 10:30])
    assert shown(np.zeros((64, 6400), np.uint8), size=200)[0].shape == (16, 1600)
    assert shown(np.zeros((1, 9000), np.uint8), size=16)[0].shape == (1, 128)
    assert shown(colour, low=1000, high=2000, depth=16)[1]["high"] == 255


@pytest.mark.parametrize("scale", [np.uint16(1), np.float32(1e-6), np.float32(-3)])
def test_a_hot_pixel_does_not_blacken_a_picture_or_an_overlay(scale):
    pixels = twelve_bit((64, 64)) * scale
    for picture in (shown(pixels)[0], shown(pixels, size=32)[0], viewable(pixels[..., None])):
        assert 100 < picture.mean() < 155 and picture.std() > 20
    even = np.full((64, 64), 500, np.uint16) * scale
    even[9, 9] = 508 * scale
    picture = shown(even)[0].astype(int)
    assert abs(picture[9, 9] - picture[0, 0]) > 100
