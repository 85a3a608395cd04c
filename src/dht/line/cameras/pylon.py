"""Basler's cameras, through pypylon, which needs no other install."""

import math
from contextlib import ExitStack

from pypylon import pylon

from dht.line.cameras import CameraError, Frame
from dht.line.cameras.genicam import BUFFERS, GenICamDevice
from dht.line.cameras.settings import CameraSettings

EMULATED = "0815-"  # the start of the serial numbers that $PYLON_CAMEMU makes


class PylonDevice(GenICamDevice):
    def _open(self, settings: CameraSettings, stack: ExitStack) -> None:
        name, factory = str(settings.device), pylon.TlFactory.GetInstance()
        transport = factory.CreateTl("BaslerCamEmu") if name.startswith(EMULATED) else factory
        for info in transport.EnumerateDevices():
            address = info.GetIpAddress() if info.GetDeviceClass() == "BaslerGigE" else None
            if name in (info.GetSerialNumber(), info.GetUserDefinedName(), address):
                break
        else:
            raise CameraError(f"pylon finds no camera with the serial number or name {name}.")
        self._camera = pylon.InstantCamera(transport.CreateDevice(info))
        stack.callback(self._camera.DestroyDevice)
        # Its default configuration would turn the trigger off.
        self._camera.RegisterConfiguration(
            None, pylon.RegistrationMode_ReplaceAll, pylon.Cleanup_None
        )
        self._camera.Open()
        self._nodes = self._camera.GetNodeMap()

    def _start(self, stack: ExitStack) -> None:
        self._camera.MaxNumBuffer.Value = BUFFERS
        self._camera.StartGrabbing(pylon.GrabStrategy_OneByOne)

    def _has(self, feature: str) -> bool:
        return bool(self._nodes.GetNode(feature).IsValid())

    def _get(self, feature: str) -> str:
        return str(self._nodes.GetNode(feature).ToString())

    def _set(self, feature: str, value: str) -> None:
        self._nodes.GetNode(feature).FromString(value)

    def _execute(self, feature: str) -> None:
        self._nodes.GetNode(feature).Execute()

    def check(self) -> None:
        if self._camera.IsCameraDeviceRemoved() or not self._camera.IsGrabbing():
            raise CameraError("it was removed.")
        super().check()

    def grab(self, seconds: float) -> Frame | None:
        wait = math.ceil(1000 * seconds)
        with self._camera.RetrieveResult(wait, pylon.TimeoutHandling_Return) as result:
            if not result.IsValid():
                return None
            if not result.GrabSucceeded():
                return Frame(None)
            size = result.Height, result.Width
            return self._frame(result.GetBuffer(), *size, result.PaddingX, result.BlockID)
