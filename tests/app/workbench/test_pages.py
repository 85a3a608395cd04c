import shutil

from browsing import visit, wait
from helpers import FIXTURES, encoded, picture, save, until
from playwright.sync_api import expect

import dht
from dht.app.workbench import features, likeness
from dht.app.workbench.images import Images
from dht.core.geometry import Box, Polygon
from dht.data.layouts import find_samples

TRAINING = 300_000  # ms, on a busy machine


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()


def test_from_an_unlabelled_folder_to_a_released_model(page, folder, start):
    kinds = ["pit" if number % 3 == 0 else "good" for number in range(24)]
    for number, kind in enumerate(kinds):
        save(folder / f"{number}.png", picture(kind, number))
    shutil.copy(folder / "1.png", folder / "24.png")
    kinds.append("good")
    app = start(model=shutil.copyfile(FIXTURES / "format-1.dht", folder.parent / "plate.dht"))
    # An operator's answer from the old model's time, of a class that the folder lacks.
    answered = app.client.post(f"{app.url}v1/predict", content=encoded(picture("scratch"))).json()
    app.bench.inspector.log.answers.add(answered["id"], "scratch", "Ana")
    app.bench.group_images()
    visit(page, app.url, "Kim")

    expect(page.get_by_role("region", name="Group 1")).to_be_visible(timeout=TRAINING)
    left = len(kinds)
    while left:
        group = page.locator(".group").first
        names = group.locator(".face").evaluate_all("faces => faces.map(face => face.title)")
        truths = [kinds[int(name.removesuffix(".png"))] for name in names]
        group.get_by_role("checkbox").check()
        for name in (n for n, truth in zip(names, truths, strict=True) if truth != truths[0]):
            button(group, name).click()
        page.keyboard.press("n")
        page.keyboard.type(f"{truths[0]}\n")
        left -= truths.count(truths[0])
        expect(page.locator(".tile")).to_have_count(left)
    assert [
        s.label for s in sorted(find_samples(folder).samples, key=lambda s: int(s.path.stem))
    ] == kinds

    page.get_by_role("link", name="Go to Train").first.click()
    expect(page.get_by_label("Also learn from 1 answer")).to_be_checked()
    button(page, "Train").click()
    expect(button(page, "Cancel")).to_be_visible()
    page.goto(f"{app.url}healthz")  # as if the tab were closed
    until(lambda: app.get("training")["job"]["state"] != "running", TRAINING / 1000)
    page.goto(f"{app.url}#/train")
    expect(page.get_by_text("Model 2 was trained")).to_be_visible()
    button(page.locator("#findings"), "24.png").first.click()  # a copy
    expect(page.locator(".viewer[data-shown]")).to_be_visible()
    button(page, "Close").click()

    page.get_by_role("link", name="Judge it").click()
    expect(page.locator("[data-verdict]")).to_be_visible()
    page.get_by_text("More limits").click()
    page.get_by_label("Most novelty", exact=True).fill("0")
    page.get_by_label("Length of pit").fill("3")
    button(page, "Zones").click()
    expect(page.locator(".viewer[data-shown]")).to_be_visible()
    page.keyboard.press("b")
    drag(page, (300, 200), (360, 260))
    button(page, "Ignored").click()
    button(page, "See the effect").click()
    button(page, "Save as a new model").click()
    expect(page.get_by_text("Model 2 with other limits")).to_be_visible()

    page.get_by_role("link", name="Go to Release").click()
    button(page.locator('[data-model="3"]'), "Release").click()
    page.locator("dialog [name=note]").fill("<i>first</i>")
    for box in page.locator("dialog [name=force]").all():  # so few parts may not be fit
        box.check()
    button(page.locator("dialog"), "Release").click()
    expect(page.locator("#record li").first).to_contain_text("Model 3 by Kim")
    expect(page.locator("#record li").first).to_contain_text("<i>first</i>")
    live = app.bench.inspector.model().model
    limits = live.manifest.thresholds[-1].limits
    assert live.classes == ["good", "pit", "scratch"]
    assert (limits.max_novelty, limits.tolerances.classes["pit"].max_length) == (0.8, 3)
    assert [zone.ignore for zone in limits.tolerances.zones] == [True]
    result = app.client.post(f"{app.url}v1/predict", content=encoded(picture("pit", 99))).json()
    assert (result["model"], result["label"]) == (live.hash, "pit")

    button(page, "Roll back to model 1").click()
    button(page.locator("dialog"), "Roll back").click()
    expect(page.locator("#live .large")).to_have_text("Model 1")


def test_drawing_proposals_and_undo(page, folder, start):
    name = "<img src=x onerror=alert(1)>.png"
    save(folder / name, picture("stain"))
    likeness.arrange(Images(folder), features.TEXTURE)
    app = start(model=shutil.copyfile(FIXTURES / "format-1.dht", folder.parent / "plate.dht"))
    assert app.get("models")["live"] == 1
    outline = [[60, 60], [80, 60], [80, 90]]
    proposed = {
        "decision": "reject",
        "reason": "",
        "regions": [{"label": "pit", "polygon": outline}],
    }
    page.route("**/proposal*", lambda route: route.fulfill(json=proposed))
    visit(page, app.url, "Kim")
    button(page, name).dblclick()
    expect(page.locator(".shape.proposed")).to_be_visible()
    expect(button(page.locator("dialog"), "good")).to_be_enabled()

    def saved():
        return [
            (a.label, type(a.shape)) for s in find_samples(folder).samples for a in s.annotations
        ]

    page.keyboard.press("b")
    drag(page, (250, 150), (330, 230))
    expect(page.locator("#saved")).to_have_text("Not saved yet")
    button(page, "Close").click()  # which would lose the box
    page.keyboard.press("n")
    page.keyboard.type("pit\n")
    expect(page.locator("#saved")).to_contain_text("Saved by Kim")
    assert saved() == [("pit", Box)]
    button(page, "Accept").click()
    wait(page, lambda: saved() == [("pit", Box), ("pit", Polygon)])
    expect(page.locator(".shape.proposed")).to_have_count(0)
    for proposals, shapes in ((1, 2), (1, 1)):
        button(page.locator("dialog"), "Undo").click()
        expect(page.locator(".shape.proposed")).to_have_count(proposals)
        expect(page.locator(".shape")).to_have_count(shapes)
    assert app.labels() == {name: None}


def test_a_repeated_key_or_click_labels_only_what_was_selected(page, folder, start):
    for number in range(30):
        save(folder / f"{number:02}.png")
    app = start()
    visit(page, app.url, "Kim")
    page.get_by_role("checkbox").check()
    button(page, "good").dblclick()
    page.keyboard.press("1")
    expect(page.locator(".tile")).to_have_count(6)
    page.locator(".face").first.focus()
    for key in ("Space", "ArrowRight", "ArrowRight", "Shift+Space", "1"):
        page.keyboard.press(key)
    expect(page.locator(".tile")).to_have_count(3)
    assert [name for name, label in app.labels().items() if not label] == [
        "27.png",
        "28.png",
        "29.png",
    ]


def test_a_model_file_is_added_judged_and_downloaded(page, start):
    visit(page, f"{start().url}#/release")
    page.locator("[type=file]").set_input_files(FIXTURES / "format-1.dht")
    with page.expect_download() as download:
        button(page, "Download model 1").click()
    assert dht.load(download.value.path()).hash == dht.load(FIXTURES / "format-1.dht").hash
    page.get_by_role("link", name="Model 1").click()
    expect(page.locator(".by-class")).to_contain_text("stain")
