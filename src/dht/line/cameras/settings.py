"""A camera's table in the station file."""

from typing import Literal, Self

from pydantic import Field, model_validator

from dht.line.cameras.pixels import layout_of
from dht.line.settings import KeyMistake, Place, Table

Driver = Literal["aravis", "pylon", "gentl", "opencv", "folder"]
Trigger = Literal["software", "hardware", "free"]
GENICAM = ("aravis", "pylon", "gentl")


class CameraSettings(Table):
    driver: Driver
    device: str | int  # an address, a serial number, an index, a URL or a path
    trigger: Trigger = "software"
    line: str | None = None  # the input that a hardware trigger is wired to
    pixel_format: str | None = None
    producer: Place | None = None  # the .cti file of a GenTL driver
    features: dict[str, bool | int | float | str] = Field(default_factory=dict)
    timeout_ms: float | None = Field(default=None, gt=0, le=60_000)
    early_ms: float = Field(default=0, ge=0, le=10_000)
    delay_ms: float = Field(default=0, ge=0, le=60_000)
    skip: int = Field(default=2, ge=0, le=100)

    @model_validator(mode="before")
    @classmethod
    def _opencv_runs_free(cls, table: object) -> object:
        is_opencv = isinstance(table, dict) and table.get("driver") == "opencv"
        return {"trigger": "free", **table} if isinstance(table, dict) and is_opencv else table

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        driver, trigger, is_genicam = self.driver, self.trigger, self.driver in GENICAM
        self.only_if(is_genicam, "a GenICam driver", "pixel_format")
        self.only_if(driver != "folder", "a real camera", "features")
        self.only_if(driver == "gentl", 'driver = "gentl"', "producer")
        self.only_if(trigger == "hardware", 'trigger = "hardware"', "line", "early_ms")
        self.only_if(trigger == "free", 'trigger = "free"', "skip", "delay_ms")
        if self.device == "":
            raise KeyMistake("device", "is empty. Name the camera.")
        if driver == "gentl" and not self.producer:
            raise KeyMistake("producer", "is missing. Name the .cti file of the camera's maker.")
        if trigger == "hardware" and not self.line:
            raise KeyMistake("line", 'is missing. Name the camera\'s input, such as "Line1".')
        if not is_genicam and trigger != (only := "free" if driver == "opencv" else "software"):
            raise KeyMistake("trigger", f'must be "{only}" with this driver.')
        if self.pixel_format and not layout_of(self.pixel_format):
            raise KeyMistake("pixel_format", 'is not supported. Try "Mono8" or "BayerRG8".')
        return self
