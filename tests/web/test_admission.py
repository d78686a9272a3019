"""Who gets an answer from `sandgate ui`."""

import os

import pytest

from tests.network.servers import Web
from tests.web.serving import serving


def test_only_the_holder_of_the_link_gets_in_and_only_once(world):
    with serving(world) as ui:
        stranger = ui.client(origin=ui.origin)
        assert stranger.post("/session", headers={"x-sandgate-key": "guess"}).status_code == 401
        assert stranger.post("/session").status_code == 401
        if os.geteuid() == 0:  # Only root can act as another user.
            headers = ["-H", f"Origin: {ui.origin}", "-H", f"X-Sandgate-Key: {ui.token}"]
            tried = world.run("curl", "-sXPOST", *headers, f"{ui.origin}/session", user=65534, cwd="/")
            assert "another user's" in tried.stdout
        user = ui.signed_in()
        assert stranger.post("/session", headers={"x-sandgate-key": ui.token}).status_code == 401

        def turn_off(client, **headers):
            return client.post("/view/sandboxes", data={"action": "off"}, headers=headers).status_code

        cookie, key = "=".join(*user.cookies.items()), user.headers["x-sandgate-key"]
        both = {"cookie": cookie, "x-sandgate-key": key}
        for half in ({}, {"cookie": cookie}, {"x-sandgate-key": key}, both | {"x-sandgate-key": ui.token}):
            assert turn_off(stranger, **half) == 401
            assert stranger.get("/view/access", headers=half).status_code == 401
        for origin in ("null", f"http://127.0.0.1:{ui.port + 1}"):
            assert turn_off(user, origin=origin) == 403
        assert turn_off(ui.client(), **both) == 403
        assert turn_off(user, host=f"rebound.example:{ui.port}") == 403
        assert not world.folders.config_file.exists()
        assert turn_off(stranger, **both) == 200
        assert "enabled = false" in world.folders.config_file.read_text()

        for answer in (stranger.get("/"), stranger.get("/view/"), user.get("/view/"), user.get("/missing")):
            policy = answer.headers["content-security-policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
            assert "unsafe" not in policy
        for address in ("/?before=x", "/?only=x", "/?project=x", "/diff", "/plan?record=1&path=2e2e"):
            answer = user.get(f"/view{address}")
            assert answer.status_code == 422 and 'role="alert"' in answer.text
        assert ui.stop() == 0 and b"Traceback" not in ui.process.stderr.read()


@pytest.mark.sandbox
@pytest.mark.slow
def test_a_sandbox_cannot_reach_it_although_its_port_is_allowed(world):
    world.configure('[network]\nallow = ["localhost"]\n')
    with serving(world) as ui:
        taken = world.sandgate("ui", "--no-browser", "--port", str(ui.port))
        assert taken.returncode == 1 and "leave out --port" in taken.stderr
        direct, proxied = (f"curl -fsS --noproxy '{bypass}' {ui.origin}/" for bypass in ("*", ""))
        result = world.attempt(f"{direct} || {proxied}")
        assert result.returncode and not result.stdout and "no sandbox may reach" in result.stderr
    server = Web(port=ui.port)  # It was killed, and has left no port closed.
    try:
        assert world.sh(f"{direct} && {proxied}").stdout.count("hello") == 2
    finally:
        server.close()


@pytest.mark.slow
def test_from_an_agent_it_asks_whatever_the_agent_allows(world):
    world.write(world.home / ".claude/settings.json", '{"permissions": {"allow": ["Bash(sandgate:*)"]}}')
    reply = world.hook("sandgate ui --no-browser")
    assert reply.permission == "ask" and "commands can be approved" in reply.reason
