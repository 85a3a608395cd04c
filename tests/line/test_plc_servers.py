import asyncio
import json
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from asyncua import Client, ua
from helpers import until
from pymodbus.client import ModbusTcpClient
from running_station import LOGIN, MODBUS, OPCUA, PLATE, decisions, play
from station import MODEL, STAIN, column

import dht
from dht.data.decode import decode
from dht.line.plc.handshake import Fault
from dht.line.plc.opcua import node_id
from dht.line.plc.player import Player, connected


def test_mbpoll_gets_each_parts_result_under_its_number_as_predict_gives_it(run, tmp_path):
    if not shutil.which("mbpoll"):
        pytest.skip("mbpoll is not on PATH")
    station = run(PLATE + MODBUS, top="good stain unknown")

    def mbpoll(address, *values, count=None):
        words = ["mbpoll", "-0", "-1", "-p", station.port, "-r", address]
        words += ["-c", count, "127.0.0.1"] if count else ["127.0.0.1", *values]
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True)
        return [int(value) for value in re.findall(r"\]:\s+(\d+)", done.stdout)]

    assert mbpoll(101, count=3) == [0, 0, Fault.OUT_OF_STEP]
    mbpoll(0, 0)
    for part, (code, defect) in enumerate([(1, 0), (2, 7), (3, None)], 41):
        assert mbpoll(101, count=13) == [1] + [0] * 12
        mbpoll(0, 1, 0, 1, 1, part)
        result = until(lambda: (result := mbpoll(104, count=10))[2] and result)
        assert result[:6] + result[-2:] == [1, part, 1, code, 1, 0, 1, part]
        assert defect in (None, result[6])
        mbpoll(0, 0, 1)
        mbpoll(1, 0)
    assert column(station.log, "part") == [str(2**16 + part) for part in (41, 42, 43)]
    expected = dht.load(MODEL, "onnxruntime").predict(tmp_path / "top")
    logged = map(json.loads, column(station.log, "result"))
    for ours, theirs in zip(logged, expected, strict=True):
        assert (ours["image"], ours["decision"]) == (theirs.image, theirs.decision)
        assert ours["defect_score"] == pytest.approx(theirs.defect_score, abs=1e-4)
    assert np.array_equal(decode(station.log.images.get(2).content), decode(STAIN))


def test_modbus_refuses_torn_reads_forged_results_and_a_second_writer(run):
    station = run(PLATE + MODBUS, top="good")
    with ExitStack() as stack:
        plc, other = (
            stack.enter_context(ModbusTcpClient("127.0.0.1", port=station.port)) for _ in range(2)
        )
        assert not plc.write_register(0, 0).isError()
        assert plc.read_holding_registers(107, count=1).exception_code == 2
        assert plc.read_holding_registers(100, count=8).exception_code == 2
        assert plc.write_register(107, 1).exception_code == 2
        assert plc.read_coils(0).exception_code == 1
        assert other.write_register(0, 1).exception_code == 6
        assert other.read_input_registers(100, count=14, device_id=255).registers[1] == 1
        with socket.create_connection(("127.0.0.1", station.port)) as browser:
            browser.sendall(b"GET / ")
            assert browser.recv(1) == b""
        assert plc.read_holding_registers(101, count=1).registers == [1]


def test_modbus_closes_a_connection_from_an_address_that_is_not_allowed(run):
    station = run(PLATE + MODBUS + "allow = ['127.0.0.2']\n", top="good")
    request = bytes.fromhex("0001 0000 0006 01 03 0065 0001")
    with socket.create_connection(("127.0.0.1", station.port), 10) as refused:
        assert refused.recv(99) == b""
    with socket.create_connection(("127.0.0.1", station.port), 10, ("127.0.0.2", 0)) as allowed:
        allowed.sendall(request)
        assert allowed.recv(99) == bytes.fromhex("0001 0000 0005 01 03 02 0000")


def test_opc_ua_needs_the_password_and_encryption_and_carries_the_handshake(run, monkeypatch):
    monkeypatch.setenv("DHT_OPCUA_PASSWORD", "right password")
    station = run(PLATE + OPCUA + LOGIN, top="good stain")
    until(lambda: getattr(station.cycles.link.server, "is_listening", False))
    assert decisions(play(station, (2**31, 1), (2, 1), (2, 1))) == ["pass", "reject", "error"]

    async def unencrypted():
        client = Client(station.cycles.link.server.url)
        client.set_user("plc")
        client.set_password("right password")
        async with client:
            pass

    async def mistaken_writes():
        async with connected(station.file.plc, station.port) as wire:
            with pytest.raises(ua.UaStatusCodeError, match="BadResourceUnavailable"):
                await Player(wire, station.file.plc).rest(2)  # the last session still has the say
            with pytest.raises(ua.UaStatusCodeError):
                await wire.client.get_node(node_id("Ready")).write_value(False)
            assert await wire.client.get_node(node_id("Product")).read_value() == 1

    station.cycles.handshake._owned_until = float("inf")
    asyncio.run(mistaken_writes())
    with pytest.raises(ua.UaError):
        asyncio.run(unencrypted())
    monkeypatch.setenv("DHT_OPCUA_PASSWORD", "wrong password")
    with pytest.raises(ua.UaStatusCodeError, match="BadUserAccessDenied"):
        play(station)
