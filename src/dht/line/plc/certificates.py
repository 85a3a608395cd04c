"""The certificate by which an OPC UA party names itself."""

import ipaddress
import logging
import os
import socket
from pathlib import Path

from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.x509.oid import ExtendedKeyUsageOID

from dht.core import storage
from dht.core.errors import DHTError

logger = logging.getLogger("dht")
DAYS = 7300  # a line must not stop on an anniversary


def provide_certificate(certificate: Path, key: Path, host: str) -> str:
    """Makes the pair if neither file exists. Returns the application's URI, which it states."""
    if not (certificate.exists() or key.exists()):
        _make(certificate, key, host)
    try:
        load = (
            x509.load_pem_x509_certificate
            if _is_pem(certificate)
            else x509.load_der_x509_certificate
        )
        ours = load(certificate.read_bytes())
        names = ours.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        uri = names.get_values_for_type(x509.UniformResourceIdentifier)[0]
    except (OSError, ValueError, IndexError, x509.ExtensionNotFound) as error:
        raise DHTError(
            f"plc.certificate names {certificate}, which is not an OPC UA certificate. "
            "Name a .der or .pem file, or remove it and the key to have new ones made."
        ) from error
    try:
        read = (
            serialization.load_pem_private_key
            if _is_pem(key)
            else serialization.load_der_private_key
        )
        is_pair = read(key.read_bytes(), None).public_key() == ours.public_key()
    except OSError, ValueError, TypeError:
        is_pair = False
    if not is_pair:
        raise DHTError(f"plc.private_key names {key}, which is not the key of {certificate}.")
    return uri


def _is_pem(path: Path) -> bool:
    return path.suffix == ".pem"  # as asyncua decides it


def _encoding(path: Path) -> serialization.Encoding:
    return serialization.Encoding.PEM if _is_pem(path) else serialization.Encoding.DER


def _make(certificate: Path, key: Path, host: str) -> None:
    machine, private = socket.gethostname(), cert_gen.generate_private_key()
    names: list[x509.GeneralName] = [
        x509.UniformResourceIdentifier(f"urn:{machine}:dht-vision"),
        x509.DNSName(machine),
    ]
    try:
        names.append(x509.IPAddress(ipaddress.ip_address(host)))
    except ValueError:
        names.append(x509.DNSName(host))
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    made = cert_gen.generate_self_signed_app_certificate(
        private, "dht-vision", {}, names, uses, DAYS
    )
    secret = private.private_bytes(
        _encoding(key), serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    key.parent.mkdir(parents=True, exist_ok=True)
    with open(key, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(secret)
    storage.write(certificate, made.public_bytes(_encoding(certificate)))
    logger.info("Made the certificate %s. Have the PLC trust it.", certificate)
