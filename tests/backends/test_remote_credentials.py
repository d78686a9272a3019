"""Keys, certificates, and what `sandgate doctor` makes of them."""

import json
import socket
import ssl
import subprocess

import pytest

from tests.keyrings import keyring_of
from tests.world import processes, wait_for

slow = pytest.mark.slow
NO_KEYRING = {"PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}


def _probe(place, **env):
    report = json.loads(place.sandgate("doctor", "--json", env=env).stdout)
    return repr([found for found in report["checks"] if "provider" in found.values()])


def test_a_key_in_the_secrets_folder_is_read_again_and_shows_up_nowhere(place_for):
    place = place_for("cube")
    place.set(remote={"secrets_folder": "~/keys"})
    first = place.env.pop("CUBE_API_KEY")
    place.write(place.home / "keys/CUBE_API_KEY", first + "\n")
    place.out("touch /tmp/kept")
    place.server.key = "dummy-rotated"
    refused = place.sh("true", "--session", "other")
    assert (refused.returncode, "refused the key" in refused.stderr, first in refused.stderr) == (
        125,
        True,
        False,
    )
    place.write(place.home / "keys/CUBE_API_KEY", "dummy-rotated")
    assert "dummy-rotated" not in place.out(
        "env", "--env", "CUBE_API_KEY", "--session", "other", env={"CUBE_API_KEY": "dummy-rotated"}
    )
    place.out("test -e /tmp/kept")
    stored = [
        path
        for top in (place.folders.state, place.root / "provider")
        for path in top.rglob("*")
        if path.is_file()
    ]
    for key in (first, "dummy-rotated"):
        assert not processes(key)
        assert [path for path in stored if key.encode() in path.read_bytes()] == []
    assert len(place.report("stop", "--all")["stopped"]) == 2


def test_without_a_keyring_login_says_so_and_stores_nothing(place_for):
    place = place_for("e2b")
    key = place.env.pop("E2B_API_KEY")
    result = place.sandgate("login", "e2b", input=key, env=NO_KEYRING)
    assert (result.returncode, "no keyring" in result.stderr, "E2B_API_KEY" in result.stderr) == (
        1,
        True,
        True,
    )
    assert not any(key.encode() in path.read_bytes() for path in place.home.rglob("*") if path.is_file())
    result = place.sh("true", env=NO_KEYRING)
    assert (result.returncode, "no key for e2b" in result.stderr) == (125, True)


@slow
def test_login_and_logout_with_a_real_keyring(place_for):
    place = place_for("e2b")
    key = place.env.pop("E2B_API_KEY")
    with keyring_of(place):
        wait_for(lambda: place.sandgate("login", "e2b", input="dummy-wrong\n").returncode == 0)
        assert "refused the key" in place.sh("true").stderr
        assert "no key was stored" in place.sandgate("login", "e2b", input="two words").stderr
        assert place.sandgate("login", "e2b", input=key).returncode == 0
        assert place.out("echo in") == "in\n"
        assert "Removed" in place.sandgate("logout", "e2b").stdout
        assert "sandgate login e2b" in place.sh("true").stderr
        assert "no key" in place.sandgate("logout", "e2b").stdout


@slow
@pytest.mark.parametrize("name", ["e2b", "cube", "daytona", "execd"])
def test_tls_is_verified_against_the_bundle(place_for, tmp_path, name):
    def certificate(stem, *options):
        making = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{stem}.key", "-out", f"{stem}.pem", "-subj", f"/CN={stem}"]
        subprocess.run([*making, *files, *options], cwd=tmp_path, check=True, capture_output=True)

    certificate("authority", "-addext", "keyUsage=keyCertSign")
    leaf = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    certificate("server", "-CA", "authority.pem", "-CAkey", "authority.key", *leaf)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    place = place_for(name, tls=tls)
    place.set(remote={"cube": {"sandbox_url": place.server.url}})
    result = place.sh("true")
    assert (result.returncode, "remote.ca_bundle" in result.stderr, place.server.log) == (125, True, [])
    place.set(remote={"ca_bundle": str(tmp_path / "authority.pem")})
    # A proxy for the outside world must not capture a server on this machine.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        proxy = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert place.out("echo in", env=proxy) == "in\n"


@slow
@pytest.mark.parametrize("name", ["e2b", "cube", "daytona", "execd"])
def test_a_bad_key_is_told_from_a_bad_address(place_for, name):
    place = place_for(name)
    key, url = list(place.server.env())[:2]
    assert "refused the key" in place.sh("true", env={key: "dummy-wrong"}).stderr
    assert "cannot reach" in place.sh("true", env={url: place.server.url + "/wrong"}).stderr
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "cannot reach" in place.sh("true", env={url: nobody}).stderr


@slow
def test_doctor_probes_the_provider(place_for):
    place = place_for("cube")
    assert "accepts the key" in _probe(place)
    assert "refused the key" in _probe(place, CUBE_API_KEY="dummy-wrong")
    assert "cannot reach" in _probe(place, CUBE_API_URL=place.server.url + "/wrong")
    assert place.server.live() == []


def test_a_caller_with_a_wrong_key_does_not_cut_off_the_others(place_for):
    place = place_for("e2b")
    with place.begin("echo begun; cat") as running:
        for key in ("dummy-wrong", ""):
            assert place.sh("true", env={"E2B_API_KEY": key}).returncode == 125
        assert running.communicate(b"still here") == (b"still here", b"")
    assert len(place.report("stop", "--all")["stopped"]) == 1
