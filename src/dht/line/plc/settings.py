"""The station file's [plc] table."""

import ipaddress
import os
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dht.core.errors import DHTError
from dht.line.network import is_loopback
from dht.line.settings import KeyMistake, Place, Table

PORTS = {"modbus": 502, "opcua": 4840}
LEAST_PASSWORD = 8  # characters
PASSWORD = "DHT_OPCUA_PASSWORD"


def _is_network(text: str) -> str:
    try:
        is_some = ipaddress.ip_network(text).prefixlen > 0
    except ValueError:
        is_some = False
    if not is_some:
        raise ValueError('must be an address such as "192.168.0.10", or "192.168.0.0/28".')
    return text


class PlcSettings(Table):
    protocol: Literal["modbus", "opcua"]
    deadline_ms: float = Field(gt=0, le=600_000)
    host: str = Field(default="127.0.0.1", min_length=1)
    port: int | None = Field(default=None, ge=0, le=65535)
    watchdog_ms: float = Field(default=1000, ge=50, le=600_000)
    allow: list[Annotated[str, AfterValidator(_is_network)]] = Field(default_factory=list)
    low_word_first: bool = False
    username: str | None = Field(default=None, min_length=1)
    certificate: Place | None = None
    private_key: Place | None = None

    @property
    def port_number(self) -> int:
        return PORTS[self.protocol] if self.port is None else self.port

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        is_modbus, secrets = self.protocol == "modbus", ("username", "certificate", "private_key")
        self.only_if(is_modbus, 'protocol = "modbus"', "allow", "low_word_first")
        self.only_if(not is_modbus, 'protocol = "opcua"', *secrets)
        is_open = not is_loopback(self.host)
        if is_modbus and is_open and not self.allow:
            raise KeyMistake("allow", "is missing. Off loopback, list the PLC's address.")
        networks = map(ipaddress.ip_network, self.allow)
        if self.allow and not is_open and not any(each.is_loopback for each in networks):
            raise KeyMistake(
                "host", "is loopback, which no address in allow can reach. Give this PC's address."
            )
        missing = [key for key in secrets if not getattr(self, key)]
        if not is_modbus and missing and (is_open or len(missing) < len(secrets)):
            raise KeyMistake(
                missing[0],
                "is missing. username, certificate and private_key go together, and OPC UA needs "
                "them off loopback.",
            )
        return self

    def allows(self, host: str) -> bool:
        address = ipaddress.ip_address(host.partition("%")[0])
        if not self.allow:
            return address.is_loopback
        return any(address in ipaddress.ip_network(each) for each in self.allow)

    def password(self) -> str:
        """It stays out of the station file, which gets copied and mailed."""
        if len(password := os.environ.get(PASSWORD, "")) < LEAST_PASSWORD:
            raise DHTError(
                f"plc.username needs a password of {LEAST_PASSWORD} characters or more. "
                f"Set {PASSWORD}."
            )
        return password
