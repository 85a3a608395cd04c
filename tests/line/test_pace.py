import asyncio
import time
from types import SimpleNamespace

from dht.app.give_way import GiveWay
from dht.line.pace import Pace


def test_work_that_can_wait_gets_only_the_gaps_between_parts(monkeypatch):
    clock, pace = SimpleNamespace(now=0.0), Pace()
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    assert pace.has_room(99)
    for clock.now in (0.0, 0.05, 0.1):
        with pace.part():
            assert not pace.has_room(0)
    clock.now = 0.12
    assert pace.has_room(0.02) and not pace.has_room(0.04)
    clock.now = 0.3  # the line stands
    assert pace.has_room(99)


def test_a_page_waits_for_the_part_under_way_and_an_image_does_not():
    pace, served = Pace(), []

    async def app(scope, *_):
        served.append(scope["path"])

    async def during_a_part():
        gate = GiveWay(app, pace)
        with pace.part():
            page = asyncio.create_task(gate({"type": "http", "path": "/v1/queue"}, None, None))
            await asyncio.sleep(0.01)
            await gate({"type": "http", "path": "/v1/predict"}, None, None)
        await page

    asyncio.run(during_a_part())
    assert served == ["/v1/predict", "/v1/queue"]
