"""The real npm, inside, against a stand-in registry."""

import json

import pytest

from tests.logins.forge_server import TOKEN, serving

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]


def test_npm_publishes_from_inside_the_package_that_the_prompt_named(world):
    with serving(world) as registry:
        url = f"https://{registry.host}/npm/"
        world.write(world.home / ".npmrc", f"registry={url}\n{url[6:]}:_authToken=${{MY_NPM_TOKEN}}\n")
        world.env |= {"MY_NPM_TOKEN": TOKEN, "npm_config_update_notifier": "false"}
        curl = "curl -s -H 'Authorization: Bearer x'"
        other = f"{curl} -XPUT {url}other; {curl} {url}-/npm/v1/tokens {url}/-/npm/v1/tokens"
        scripts = {"prepublishOnly": f"{other}; env; cat ~/.npmrc $npm_config_globalconfig"}
        manifest = {"name": "@me/lib", "version": "1.0.0", "scripts": scripts}
        world.write(world.project / "package.json", json.dumps(manifest))
        reply = world.hook("npm publish --access public")
        assert reply.permission == "ask" and "would publish @me/lib with your login" in reply.reason
        result = world.run("bash", "-c", reply.command)
        assert result.returncode == 0, result.stderr
        assert result.stdout.count("was not allowed to") == 3 and TOKEN not in result.stdout
        assert registry.writes == ["PUT /npm/@me%2flib"]

        world.write(world.project / "release.sh", "#!/bin/sh\nnpm publish --ignore-scripts\n", 0o755)
        assert "sandgate with publish -c ./release.sh" in world.through_hook("./release.sh").stderr
        assert world.sandgate("with", "publish", "-c", "./release.sh").returncode == 0
        assert len(registry.writes) == 2
