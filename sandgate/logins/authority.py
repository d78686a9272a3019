"""The certificate authority under which the gateway opens TLS. Only sandboxes trust it.

There is one for each daemon. Its key never leaves this process's memory, and ends with it.
"""

import datetime
import functools
import os
import ssl
import tempfile
import threading

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from sandgate.config import hosts

_AUTHORITY_DAYS, _LEAF_DAYS = 3650, 30
_lock = threading.Lock()


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"Sandgate gateway {os.urandom(4).hex()}")
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.certificate = (
            self._draft(self._name, self._key, _AUTHORITY_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
            .sign(self._key, hashes.SHA256())
        )
        self.pem = self.certificate.public_bytes(serialization.Encoding.PEM)
        self._cached = functools.lru_cache(maxsize=256)(self._issue)

    def context(self, names: tuple[str, ...]) -> ssl.SSLContext:
        """For the server's side of a connection to a host with these names."""
        return self._cached(names, datetime.date.today())

    def _issue(self, names: tuple[str, ...], _day: datetime.date) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        subjects = [x509.IPAddress(ip) if (ip := hosts.address(one)) else x509.DNSName(one) for one in names]
        leaf = (
            self._draft(_name(names[-1][:64]), key, _LEAF_DAYS)
            .add_extension(x509.SubjectAlternativeName(subjects), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        _load(context, leaf, key)
        return context

    def _draft(self, name: x509.Name, key: ec.EllipticCurvePrivateKey, days: int) -> x509.CertificateBuilder:
        now = datetime.datetime.now(datetime.UTC)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder(self._name, name, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - datetime.timedelta(days=1))
            .not_valid_after(now + datetime.timedelta(days=days))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(issuer, critical=False)
        )


def current() -> Authority:
    with _lock:
        return _only()


_only = functools.cache(Authority)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def _load(context: ssl.SSLContext, leaf: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> None:
    """`ssl` reads keys only from files, so the leaf's is there for a moment, under a password that is not."""
    password = os.urandom(32).hex().encode()
    sealed = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    with tempfile.NamedTemporaryFile() as file:
        file.write(leaf.public_bytes(serialization.Encoding.PEM) + sealed)
        file.flush()
        context.load_cert_chain(file.name, password=password)
