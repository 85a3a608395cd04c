"""Cameras of any maker, through Harvesters and the maker's GenTL producer."""

import threading
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from harvesters.core import DeviceInfo, Harvester

from dht.line.cameras import CameraError, Frame
from dht.line.cameras.genicam import BUFFERS, GenICamDevice
from dht.line.cameras.settings import CameraSettings

AT_ONCE = 0.001  # seconds. Harvesters takes 0 to mean for ever
_opening = threading.Lock()


@cache
def _harvester(producer: Path) -> Any:
    """A process can open a producer only once, however many cameras it serves."""
    harvester = Harvester()
    harvester.add_file(str(producer), check_validity=True)
    return harvester


def _look_again(harvester: Any) -> None:
    """Its own `update` would close the other cameras."""
    harvester.image_acquirers[:] = [each for each in harvester.image_acquirers if each.is_valid()]
    if not harvester.image_acquirers:
        harvester.update()
        return
    harvester.device_info_list.clear()
    for interface in harvester._ifaces:
        interface.update_device_info_list(harvester.timeout_for_update)
        found = (DeviceInfo(module=each, parent=interface) for each in interface.device_info_list)
        harvester.device_info_list.extend(found)


class GenTLDevice(GenICamDevice):
    def _open(self, settings: CameraSettings, stack: ExitStack) -> None:
        name = str(settings.device)
        with _opening:
            _look_again(harvester := _harvester(settings.producer))
            for info in harvester.device_info_list:
                if name in map(
                    info.property_dict.get, ("id_", "serial_number", "user_defined_name")
                ):
                    break
            else:
                raise CameraError(f"the producer finds no camera with the serial number {name}.")
            self._acquirer = harvester.create(info)
        stack.callback(self._acquirer.destroy)
        self._nodes = self._acquirer.remote_device.node_map

    def _start(self, stack: ExitStack) -> None:
        self._acquirer.num_buffers = max(BUFFERS, self._acquirer.min_num_buffers)
        self._acquirer.start()

    def _has(self, feature: str) -> bool:
        return bool(self._nodes.has_node(feature))

    def _get(self, feature: str) -> str:
        return str(self._nodes.get_node(feature).to_string(False, True))  # past its cache

    def _set(self, feature: str, value: str) -> None:
        self._nodes.get_node(feature).from_string(value)

    def _execute(self, feature: str) -> None:
        self._nodes.get_node(feature).execute()

    def grab(self, seconds: float) -> Frame | None:
        """Harvesters drops a frame that is not whole, which then shows as a gap in the numbers."""
        while not (buffer := self._acquirer.try_fetch(timeout=max(seconds, AT_ONCE), is_raw=True)):
            if not self._acquirer.data_streams[0].num_awaiting_delivery:  # it may not have looked
                return None
        try:
            size = buffer.height, buffer.width
            data = bytes(memoryview(buffer.raw_buffer))  # the producer will fill the original again
            return self._frame(data, *size, buffer.padding_x, buffer.frame_id)
        finally:
            buffer.parent.queue_buffer(buffer)
