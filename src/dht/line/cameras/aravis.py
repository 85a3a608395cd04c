"""GigE Vision and USB3 Vision cameras of any maker, through Aravis."""

import ipaddress
import socket
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from typing import Any

from dht.line.cameras import CameraError, Frame
from dht.line.cameras.genicam import BUFFERS, GenICamDevice
from dht.line.cameras.settings import CameraSettings

GVCP_PORT = 3956


@cache
def library() -> Any:
    try:
        import_module("gi").require_version("Aravis", "0.8")
    except ValueError as error:
        raise ImportError(str(error), name="gir1.2-aravis-0.8") from error
    return import_module("gi.repository.Aravis")


def _camera_at(device: str) -> Any:
    """An address is reached directly. Any other name is looked for on every interface."""
    aravis = library()
    try:
        ipaddress.IPv4Address(device)
    except ValueError:
        aravis.update_device_list()
        return aravis.Camera.new(device)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        route.connect((device, GVCP_PORT))  # sends nothing, and shows which interface leads there
        ours = route.getsockname()[0]
    address = import_module("gi.repository.Gio").InetAddress.new_from_string
    return aravis.Camera.new_with_device(aravis.GvDevice.new(address(ours), address(device)))


class AravisDevice(GenICamDevice):
    _stream: Any

    def _open(self, settings: CameraSettings, stack: ExitStack) -> None:
        stack.callback(self._let_go)
        self._camera = _camera_at(str(settings.device))
        self._device = self._camera.get_device()
        self._check_control()

    def _let_go(self) -> None:
        """Aravis closes what is no longer referred to."""
        self._stream = self._device = self._camera = None

    def _check_control(self) -> None:
        if self._camera.is_gv_device() and not self._device.is_controller():
            raise CameraError("another program controls it.")

    def _start(self, stack: ExitStack) -> None:
        self._stream = self._camera.create_stream(None, None)
        payload = self._camera.get_payload()
        if self._camera.is_gv_device():  # the system's default cannot hold a frame
            self._stream.set_property("socket-buffer", library().GvStreamSocketBuffer.AUTO)
        for _ in range(BUFFERS):
            self._stream.push_buffer(library().Buffer.new_allocate(payload))
        self._camera.start_acquisition()
        stack.callback(self._stop)

    def _stop(self) -> None:
        with suppress(Exception):  # it may be gone
            self._camera.stop_acquisition()

    def _has(self, feature: str) -> bool:
        return self._device.get_feature(feature) is not None

    def _get(self, feature: str) -> str:
        return str(self._device.get_feature(feature).get_value_as_string())

    def _set(self, feature: str, value: str) -> None:
        self._device.get_feature(feature).set_value_from_string(value)

    def _execute(self, feature: str) -> None:
        self._device.execute_command(feature)

    def check(self) -> None:
        super().check()
        self._check_control()

    def grab(self, seconds: float) -> Frame | None:
        if not (buffer := self._stream.timeout_pop_buffer(int(seconds * 1e6))):
            return None
        try:
            if buffer.get_status() != library().BufferStatus.SUCCESS:
                return Frame(None)
            size = buffer.get_image_height(), buffer.get_image_width()
            padding = buffer.get_image_padding().x_padding
            return self._frame(buffer.get_data(), *size, padding, buffer.get_frame_id())
        finally:
            self._stream.push_buffer(buffer)
