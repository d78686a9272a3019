"""Has a sandbox's programs trust the gateway's authority, beside all that they trusted before."""

import contextlib
import os
import re

from sandgate.base import safefs
from sandgate.logins import authority

# Most of these replace a program's own list, so the file holds the system's and the company's too.
VARIABLES = (
    "SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile", "PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "DENO_CERT", "NIX_SSL_CERT_FILE",
    "BUNDLE_SSL_CA_CERT", "CONDA_SSL_VERIFY", "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
)  # fmt: skip
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_SYSTEM = (
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)  # fmt: skip


def certificates(company: tuple[str, ...]) -> list[bytes]:
    """In PEM, the gateway's first. Nothing else is taken: a company's file may hold a client's key too."""
    found = [authority.current().pem.strip()]
    for path in (*[path for path in _SYSTEM if os.path.isfile(path)][:1], *company):
        with contextlib.suppress(OSError):
            found += _CERTIFICATE.findall(safefs.read(os.path.realpath(path)))
    return [pem + b"\n" for pem in dict.fromkeys(found)]
