"""Listening sockets."""

import ipaddress
import socket

from dht.core.errors import DHTError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def listening(host: str, port: int, key: str) -> socket.socket:
    """`key` is the option that names the port."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise DHTError(
            f"cannot listen on {host}:{port} ({error.strerror}). Choose another {key}."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
