"""The station's end of the link to a PLC."""

import asyncio
import gc
import threading
from collections.abc import Callable
from typing import Protocol

from dht.core.errors import DHTError
from dht.line.plc.handshake import Cycle, Fault, Handshake
from dht.line.plc.settings import PlcSettings
from dht.line.sources import run_together


class Server(Protocol):
    """It holds its port from when it is made, so that a port in use is found before all else."""

    port: int
    address: str
    is_listening: bool

    async def serve(self, handshake: Handshake, stop: threading.Event) -> None: ...

    def close(self) -> None: ...


def kind_of_server(settings: PlcSettings) -> Callable[[PlcSettings], Server]:
    if settings.username:
        settings.password()
    try:
        if settings.protocol == "modbus":
            from dht.line.plc.modbus import ModbusServer

            return ModbusServer
        from dht.line.plc.opcua import OpcUaServer

        return OpcUaServer
    except ImportError as error:
        raise DHTError(
            f"plc.protocol needs '{error.name}'. Install dht-vision[{settings.protocol}]."
        ) from error


def server_for(settings: PlcSettings) -> Server:
    return kind_of_server(settings)(settings)


class Link:
    """Answers the PLC on one thread, and has `work` done for its parts on another."""

    def __init__(
        self,
        server: Server,
        settings: PlcSettings,
        fault_for: Callable[[int], Fault],
        work: Callable[[Cycle], object],
    ) -> None:
        """`work` must end with `handshake.finish`."""
        self.server, self.work = server, work
        self.handshake = Handshake(
            settings.deadline_ms / 1000, settings.watchdog_ms / 1000, fault_for
        )

    def run(self, stop: threading.Event) -> None:
        run_together([self._answer, self._work], stop)

    def _answer(self, stop: threading.Event) -> None:
        asyncio.run(self.server.serve(self.handshake, stop))

    def _work(self, stop: threading.Event) -> None:
        while not (self.server.is_listening or stop.wait(0.01)):
            pass
        gc.freeze()  # or a full collection, over all that was loaded, would hold up a part
        try:
            while not stop.is_set():
                if cycle := self.handshake.take(0.1):
                    self.work(cycle)
        finally:
            self.handshake.close()
            gc.unfreeze()
