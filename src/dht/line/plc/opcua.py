"""The station as an OPC UA server. A result is one value, so that it cannot be torn."""

import asyncio
import hmac
import logging
import threading
from contextlib import suppress
from typing import Any

from asyncua import Server, ua
from asyncua.common.callback import CallbackType, ServerItemCallback
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.user_managers import UserManager

from dht.line.network import listening
from dht.line.plc.certificates import provide_certificate
from dht.line.plc.handshake import BEAT, Client, Handshake, Inputs, Outputs
from dht.line.plc.settings import PlcSettings

NAMESPACE, INDEX = "urn:dht-vision:station", 2
Kind = ua.VariantType
INPUTS = {  # each variable's field of `Inputs`, and its type
    "Trigger": ("trigger", Kind.Boolean),
    "Acknowledge": ("acknowledge", Kind.Boolean),
    "Product": ("product", Kind.UInt16),
    "Part": ("part", Kind.UInt32),
    "PlcHeartbeat": ("heartbeat", Kind.UInt16),
}
ENCRYPTED = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]


def node_id(name: str) -> ua.NodeId:
    return ua.NodeId(ua.String(name), ua.Int16(INDEX))


def _names(name: str) -> tuple[ua.NodeId, ua.QualifiedName]:
    return node_id(name), ua.QualifiedName(name, INDEX)


def variants_of(inputs: Inputs) -> dict[str, ua.Variant]:
    return {
        name: ua.Variant((bool if kind == Kind.Boolean else int)(getattr(inputs, key)), kind)
        for name, (key, kind) in INPUTS.items()
    }


def values_of(inputs: Inputs) -> list[ua.DataValue]:
    return [ua.DataValue(each) for each in variants_of(inputs).values()]


def _variants(outputs: Outputs) -> dict[str, ua.Variant]:
    """Ready comes last, so that the result before it has gone by then."""
    return {
        "Result": ua.Variant([outputs.part, *outputs.result(), outputs.part], Kind.UInt32),
        "Heartbeat": ua.Variant(outputs.heartbeat, Kind.UInt16),
        "Fault": ua.Variant(int(outputs.fault), Kind.UInt16),
        "Busy": ua.Variant(outputs.busy, Kind.Boolean),
        "Ready": ua.Variant(outputs.ready, Kind.Boolean),
    }


class _Users(UserManager):
    """Each session gets a user of its own, by which the handshake tells them apart."""

    def __init__(self, settings: PlcSettings) -> None:
        self._login = (settings.username, settings.password()) if settings.username else None
        self._sessions = 0

    def get_user(
        self, iserver: Any, username: Any = None, password: Any = None, certificate: Any = None
    ) -> User | None:
        if self._login:
            # asyncua opens a plain channel for discovery, which has no certificate.
            is_right = hmac.compare_digest(
                repr((username, password)).encode(), repr(self._login).encode()
            )
            if not (is_right and certificate):
                return None
        self._sessions += 1
        return User(UserRole.User, f"session {self._sessions}")


class OpcUaServer:
    def __init__(self, settings: PlcSettings) -> None:
        self.settings, self._users = settings, _Users(settings)
        self._uri = "urn:dht-vision"
        if settings.certificate and settings.private_key:
            self._uri = provide_certificate(
                settings.certificate, settings.private_key, settings.host
            )
        self._listener = listening(settings.host, settings.port_number, "plc.port")
        self.port: int = self._listener.getsockname()[1]
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self.url = f"opc.tcp://{host}:{self.port}"
        self.address = f"OPC UA at {self.url}"
        self.is_listening = False
        self._shown: dict[str, ua.Variant] = {}
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # it reports each refusal at length

    def close(self) -> None:
        self._listener.close()

    async def serve(self, handshake: Handshake, stop: threading.Event) -> None:
        self._handshake, self._server = handshake, Server(user_manager=self._users)
        await self._build()
        changed, loop = asyncio.Event(), asyncio.get_running_loop()

        def on_change() -> None:
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(changed.set)

        handshake.on_change = on_change
        self.close()  # it only held the port, since asyncua makes its own socket
        async with self._server:
            self.is_listening = True
            while not stop.is_set():
                changed.clear()
                await self._publish()
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), BEAT / 10)

    async def _build(self) -> None:
        server, settings = self._server, self.settings
        await server.init()
        server.set_endpoint(self.url)
        server.set_server_name("dht-vision station")
        server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        server.set_identity_tokens([ua.AnonymousIdentityToken])
        if settings.certificate and settings.private_key:
            await server.load_certificate(settings.certificate)
            await server.load_private_key(settings.private_key)
            server.set_security_policy(ENCRYPTED)
            server.set_identity_tokens([ua.UserNameIdentityToken])
        await server.set_application_uri(self._uri)
        await server.register_namespace(NAMESPACE)
        station = await server.nodes.objects.add_object_with_id(*_names("Station"))
        self._shown = self._current()
        for name, value in self._shown.items():
            variable = await station.add_variable_with_id(*_names(name), value)
            if name in INPUTS:
                await variable.set_writable()
            elif name == "Result":
                await variable.write_value_rank(ua.ValueRank.OneDimension)
                await variable.write_array_dimensions([len(value.Value)])  # type: ignore[arg-type]
        server.subscribe_server_callback(CallbackType.PostWrite, self._on_write)
        server.subscribe_server_callback(CallbackType.PreRead, self._publish)

    def _current(self) -> dict[str, ua.Variant]:
        return _variants(self._handshake.read()) | variants_of(self._handshake.inputs)

    async def _publish(self, *_: object) -> None:
        """Each value is taken anew after any wait, so that an older one never overwrites it."""
        while changed := [(n, v) for n, v in self._current().items() if v != self._shown.get(n)]:
            name, value = changed[0]
            self._shown[name] = value
            await self._server.write_attribute_value(node_id(name), ua.DataValue(value))

    async def _on_write(self, event: ServerItemCallback, _: object) -> None:
        """The variables of one request change together."""
        if not event.is_external:
            return
        statuses, values, written = event.response_params, {}, []
        for at, write in enumerate(event.request_params.NodesToWrite):
            name = write.NodeId.Identifier
            if statuses[at].is_good() and write.NodeId.NamespaceIndex == INDEX and name in INPUTS:
                self._shown.pop(name, None)  # so that a refused value is put back
                given = write.Value
                if given.Value and isinstance(given.Value.Value, int) and not _is_bad(given):
                    values[INPUTS[name][0]] = int(given.Value.Value)
                    written.append(at)
                else:
                    statuses[at] = ua.StatusCode(ua.StatusCodes.BadTypeMismatch)  # type: ignore[arg-type]
        if values and not self._handshake.write(Client("OPC UA", event.user.name), **values):
            for at in written:
                statuses[at] = ua.StatusCode(ua.StatusCodes.BadResourceUnavailable)  # type: ignore[arg-type]
        await self._publish()


def _is_bad(value: ua.DataValue) -> bool:
    return bool(value.StatusCode and value.StatusCode.is_bad())
