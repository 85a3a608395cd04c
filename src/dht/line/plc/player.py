"""Plays the PLC's side of the handshake, as docs/plc.md prescribes it, over the real protocol."""

import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from dht.core.result import Decision
from dht.line.plc.handshake import CODES, Fault, Inputs
from dht.line.plc.registers import FAULT, OUTPUTS, READY, RESULT, RegisterMap
from dht.line.plc.settings import PlcSettings

SCAN = 0.001  # seconds between the PLC's reads
SLACK = 0.5  # seconds that the PLC waits beyond the station's deadline
DECISIONS = {code: decision for decision, code in CODES.items()}


@dataclass(frozen=True)
class Reading:
    ready: bool
    fault: int
    result: list[int]  # part, done, decision, product, fault, class, regions, and the part again


@dataclass(frozen=True)
class Answer:
    decision: Decision
    fault: Fault
    seconds: float


class Wire(Protocol):
    async def write(self, inputs: Inputs) -> None: ...

    async def read(self) -> Reading: ...


class Player:
    def __init__(self, wire: Wire, settings: PlcSettings) -> None:
        self.wire, self.patience = wire, settings.deadline_ms / 1000 + SLACK

    async def rest(self, product: int) -> Reading:
        await self.wire.write(Inputs(product=product))
        return await self.wire.read()

    async def inspect(self, part: int, product: int) -> Answer:
        started = time.perf_counter()
        await self.wire.write(Inputs(1, 0, product, part))
        decision: Decision = "error"
        fault = Fault.DEADLINE
        while time.perf_counter() - started < self.patience:
            first, done, code, theirs, cause, *_, last = (await self.wire.read()).result
            if done and (first, last, theirs) == (part, part, product):
                decision, fault = DECISIONS[code], Fault(cause)
                break
            time.sleep(SCAN)  # on Windows, asyncio's own would take 16 ms
        answer = Answer(decision, fault, time.perf_counter() - started)
        await self.wire.write(Inputs(0, 1, product, part))
        await self.wire.write(Inputs(0, 0, product, part))
        return answer


class ModbusWire:
    def __init__(self, client: Any, registers: RegisterMap) -> None:
        self.client, self.registers = client, registers

    async def write(self, inputs: Inputs) -> None:
        await self.client.write_registers(0, self.registers.of_inputs(inputs))

    async def read(self) -> Reading:
        answer = await self.client.read_holding_registers(OUTPUTS.start, count=len(OUTPUTS))
        words = dict(zip(OUTPUTS, answer.registers, strict=True))
        result, number = [words[at] for at in RESULT], self.registers.number
        parts = [number(result[:2]), *result[2:-2], number(result[-2:])]
        return Reading(bool(words[READY]), words[FAULT], parts)


class OpcUaWire:
    def __init__(self, client: Any) -> None:
        from dht.line.plc.opcua import node_id, values_of, variants_of

        self.client, self._values = client, values_of
        self._inputs = [client.get_node(node_id(name)) for name in variants_of(Inputs())]
        self._outputs = [client.get_node(node_id(name)) for name in ("Ready", "Fault", "Result")]

    async def write(self, inputs: Inputs) -> None:
        await self.client.write_data_values(self._inputs, self._values(inputs))

    async def read(self) -> Reading:
        values = await self.client.read_values(self._outputs)
        for value in values:
            if isinstance(value, Exception):  # returned, not raised
                raise value
        return Reading(*values)


@asynccontextmanager
async def connected(settings: PlcSettings, port: int) -> AsyncIterator[Wire]:
    """To a station on this machine."""
    if settings.protocol == "modbus":
        from pymodbus.client import AsyncModbusTcpClient

        async with AsyncModbusTcpClient("127.0.0.1", port=port) as modbus:
            yield ModbusWire(modbus, RegisterMap(settings.low_word_first))
        return

    from asyncua import Client
    from asyncua.crypto.security_policies import SecurityPolicyBasic256Sha256

    from dht.line.plc.certificates import provide_certificate

    client = Client(f"opc.tcp://127.0.0.1:{port}", timeout=30)
    if settings.username:
        client.set_user(settings.username)
        client.set_password(settings.password())
        with tempfile.TemporaryDirectory() as folder:
            pair = Path(folder, "plc.der"), Path(folder, "plc.pem")
            client.application_uri = provide_certificate(*pair, "127.0.0.1")
            await client.set_security(SecurityPolicyBasic256Sha256, *pair)
    async with client:
        yield OpcUaWire(client)
