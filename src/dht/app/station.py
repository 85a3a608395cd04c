"""What the service tells of a station's cameras and PLC."""

from collections.abc import Iterator

import numpy as np
from fastapi import APIRouter
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field

from dht.line.plc.handshake import CAUSES
from dht.line.station.station import Station


class CameraState(BaseModel):
    trouble: str | None
    frames: int
    lost: int
    connections: int


class PlcState(BaseModel):
    address: str
    ready: bool
    busy: bool
    trouble: str | None
    parts: int
    median_ms: float | None = Field(description="From trigger to result, of the last 1,000 parts.")
    p99_ms: float | None


class StationState(BaseModel):
    name: str
    cameras: dict[str, CameraState]
    plc: PlcState | None


def state_of(station: Station) -> StationState:
    cameras = {
        name: CameraState.model_validate(camera, from_attributes=True)
        for name, camera in station.cameras.items()
    }
    plc = None
    if cycles := station.cycles:
        outputs, seconds = cycles.handshake.read(), cycles.seconds.copy()
        median, p99 = 1000 * np.percentile(seconds, [50, 99]) if seconds else (None, None)
        plc = PlcState(
            address=cycles.link.server.address,
            ready=outputs.ready,
            busy=outputs.busy,
            trouble=CAUSES.get(outputs.fault),
            parts=cycles.verdicts.copy().total(),
            median_ms=median,
            p99_ms=p99,
        )
    return StationState(name=station.file.name, cameras=cameras, plc=plc)


def station_routes(station: Station) -> APIRouter:
    routes = APIRouter(tags=["station"])

    @routes.get("/v1/station")
    def state() -> StationState:
        """The cameras, the handshake and the cycle time. Counts are since the start."""
        return state_of(station)

    return routes


class StationMetrics(Collector):
    def __init__(self, station: Station) -> None:
        self.station = station

    def collect(self) -> Iterator[Metric]:
        state = state_of(self.station)
        up = GaugeMetricFamily("dht_camera_up", "1 if it can take a picture", labels=["camera"])
        lost = CounterMetricFamily("dht_camera_lost_frames", "Frames lost", labels=["camera"])
        for name, camera in state.cameras.items():
            up.add_metric([name], camera.trouble is None)
            lost.add_metric([name], camera.lost)
        yield from (up, lost)
        if state.plc and (cycles := self.station.cycles):
            parts = CounterMetricFamily(
                "dht_parts", "As the PLC got them", labels=["decision", "fault"]
            )
            for (decision, fault), count in cycles.verdicts.copy().items():
                parts.add_metric([decision, fault.name.lower()], count)
            yield parts
            p99 = (state.plc.p99_ms or 0) / 1000
            yield GaugeMetricFamily("dht_cycle_p99_seconds", "Of the last 1,000 parts", p99)
