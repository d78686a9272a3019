import ssl
import subprocess

import pytest

from tests.network.servers import Web


@pytest.fixture
def web():
    """Starts servers, and closes them after the test."""
    started = []

    def start(*arguments, **options):
        started.append(Web(*arguments, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def company_tls(world):
    """A server context for registry.invalid and localhost, and its certificate, in the user's home."""
    key, certificate = world.root / "key.pem", world.home / "company.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=company"
    names = "subjectAltName=DNS:registry.invalid,DNS:localhost"
    subprocess.run(
        ["openssl", *request.split(), "-addext", names, "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, certificate
