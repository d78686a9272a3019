import subprocess

import pytest
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

from sandgate.logins import java_trust
from sandgate.logins.authority import Authority


@pytest.mark.slow
def test_java_reads_the_old_authorities_and_the_new_ones(tmp_path):
    old = pkcs12.PKCS12Certificate(Authority().certificate, b"company")
    store = pkcs12.serialize_java_truststore([old], NoEncryption())
    (tmp_path / "cacerts").write_bytes(java_trust.extended(store, [Authority().pem]))
    argv = ["keytool", "-list", "-storepass", "changeit", "-keystore", tmp_path / "cacerts"]
    assert subprocess.run(argv, capture_output=True, check=True).stdout.count(b"trustedCertEntry") == 2


def test_what_is_no_store_is_refused():
    with pytest.raises(ValueError):
        java_trust.extended(b"\xfe\xed\xfe\xed\0\0\0\2", [])
