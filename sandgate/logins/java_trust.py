"""Java reads no variable that names authorities, so it needs a key store with the gateway's in it.

The stores are written as JKS, the one format that every Java reads.
"""

import hashlib
import os
import ssl
import struct
from collections.abc import Iterable, Mapping

from sandgate.base.folders import Folders
from sandgate.workspace import writable

_HEAD = struct.Struct("!III")
_MAGIC, _VERSION, _TRUSTED = 0xFEEDFEED, 2, 2
_DIGEST_SIZE = 20
_SALT = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"
"""The default password, and the format's own constant."""
_SYSTEM = ("/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts")


def stores(env: Mapping[str, str], folders: Folders) -> set[str]:
    """The real paths of the stores that the caller's Javas use by default."""
    java = writable.find_program("java", env, folders)
    homes = [env.get("JAVA_HOME"), java and os.path.dirname(os.path.dirname(os.path.realpath(java)))]
    paths = [f"{home}/{jre}lib/security/cacerts" for home in homes if home for jre in ("", "jre/")]
    found = (writable.trusted(path, folders) for path in (*paths, *_SYSTEM) if os.path.isfile(path))
    return {real for real in found if real}


def extended(store: bytes, certificates: Iterable[bytes]) -> bytes:
    """`store`, which may be empty, with these PEM certificates too. Raises ValueError if it is no store."""
    added = [ssl.PEM_cert_to_DER_cert(pem.decode()) for pem in certificates]
    count, entries = 0, b""
    if store.startswith(struct.pack("!II", _MAGIC, _VERSION)) and len(store) >= _HEAD.size + _DIGEST_SIZE:
        count, entries = _HEAD.unpack_from(store)[2], store[_HEAD.size : -_DIGEST_SIZE]
    elif store:
        from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

        known = pkcs12.load_key_and_certificates(store, None)[2]
        added += [certificate.public_bytes(Encoding.DER) for certificate in known]
    body = _HEAD.pack(_MAGIC, _VERSION, count + len(added)) + entries
    for number, der in enumerate(added):
        alias = b"sandgate-%d" % number
        body += struct.pack("!IH", _TRUSTED, len(alias)) + alias
        body += struct.pack("!QH5sI", 0, 5, b"X.509", len(der)) + der
    return body + hashlib.sha1(_SALT + body).digest()
