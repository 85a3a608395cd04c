"""The station as a Modbus TCP server.

pymodbus frames and answers the requests. The connections are ours, since its server tells a data
store neither who asks nor when they leave.
"""

import asyncio
import logging
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, partial

from pymodbus.constants import ExcCodes
from pymodbus.exceptions import ModbusIOException
from pymodbus.framer.base import FramerSocket
from pymodbus.pdu import ModbusPdu, PDUexception

from dht.line.network import listening
from dht.line.plc.handshake import Client, Handshake
from dht.line.plc.registers import INPUTS, OUTPUTS, RESULT, RegisterMap
from dht.line.plc.settings import PlcSettings

logger = logging.getLogger("dht")
FUNCTIONS = {3, 4, 6, 16, 22, 23}  # those on registers
HEADER, LONGEST = 6, 254  # bytes up to and with the length; and the most that it may state
MOST_CONNECTIONS = 32  # past it, the one that has been silent longest is closed


@lru_cache(100)
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


class ModbusServer:
    is_listening = True

    def __init__(self, settings: PlcSettings) -> None:
        self.settings, self._map = settings, RegisterMap(settings.low_word_first)
        self._listener = listening(settings.host, settings.port_number, "plc.port")
        self.port: int = self._listener.getsockname()[1]
        self.address = f"Modbus TCP at {settings.host}:{self.port}"
        self._connections: dict[asyncio.StreamWriter, None] = {}  # the last to speak is last

    def close(self) -> None:
        self._listener.close()

    async def serve(self, handshake: Handshake, stop: threading.Event) -> None:
        self._handshake = handshake
        server = await asyncio.start_server(self._talk, sock=self._listener)
        try:
            while not stop.is_set():
                await asyncio.sleep(0.05)
        finally:
            server.close()
            for writer in self._connections:
                writer.transport.abort()
            await asyncio.sleep(0.01)  # for their tasks to end

    async def _talk(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address = (writer.get_extra_info("peername") or ["0.0.0.0"])[0]
        client, framer = Client(address, writer), FramerSocket(True, None)
        try:
            if not self.settings.allows(address):
                _warn_once(f"Modbus refused {address}, which is not in plc.allow.")
                return
            if len(self._connections) >= MOST_CONNECTIONS:
                next(iter(self._connections)).transport.abort()
            with suppress(OSError, asyncio.IncompleteReadError):
                while True:
                    self._connections[writer] = self._connections.pop(writer, None)
                    header = await reader.readexactly(HEADER)
                    if any(header[2:4]) or not 2 <= (size := int.from_bytes(header[4:])) <= LONGEST:
                        return
                    request = header + await reader.readexactly(size)
                    response = await self._respond(framer, request, client)
                    response.transaction_id = int.from_bytes(header[:2])
                    writer.write(framer.buildFrame(response))
                    await writer.drain()
        finally:
            self._connections.pop(writer, None)
            self._handshake.leave(client)
            writer.close()

    async def _respond(self, framer: FramerSocket, request: bytes, client: Client) -> ModbusPdu:
        unit, function = request[HEADER : HEADER + 2]
        if function not in FUNCTIONS:
            return PDUexception(unit, function, ExcCodes.ILLEGAL_FUNCTION)
        try:
            pdu = framer.handleFrame(request, 0, 0)[1]
        except ModbusIOException:
            pdu = None
        if pdu is None or pdu.isError():
            return PDUexception(unit, function, ExcCodes.ILLEGAL_VALUE)
        return await pdu.build_response(self._read, partial(self._write, client))

    async def _read(self, _: int, __: int, address: int, count: int) -> list[int] | ExcCodes:
        end = address + count
        if end <= INPUTS.stop:
            return self._map.of_inputs(self._handshake.inputs)[address:end]
        is_whole = end <= RESULT.start or (address <= RESULT.start and end == RESULT.stop)
        if address not in OUTPUTS or not is_whole:
            _warn_once(
                f"Modbus refused a read of registers {address} to {end - 1}. Read "
                f"{OUTPUTS[0]} to {OUTPUTS[-1]} in one request, so that no result is torn."
            )
            return ExcCodes.ILLEGAL_ADDRESS
        return self._map.of_outputs(self._handshake.read())[address - OUTPUTS.start :][:count]

    async def _write(
        self, client: Client, _: int, __: int, address: int, values: Sequence[int]
    ) -> ExcCodes | None:
        if address + len(values) > INPUTS.stop:
            return ExcCodes.ILLEGAL_ADDRESS
        changes = self._map.changes(self._handshake.inputs, address, values)
        if self._handshake.write(client, **changes):
            return None
        _warn_once(f"Modbus refused a write from {client.address}: another connection is writing.")
        return ExcCodes.DEVICE_BUSY
