"""The real gh and npm in a real container, against a stand-in forge and registry."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.backends import places
from tests.logins.forge_server import TOKEN, serving
from tests.logins.test_forge import run
from tests.world import TOOLS

pytestmark = [pytest.mark.slow, pytest.mark.sandbox]
NPM = Path(shutil.which("npm") or "npm").resolve()


def lent(gh):
    """The engine's options that give the container this machine's gh, Node and npm."""
    node = Path(shutil.which("node")).resolve()
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", node], text=True))
    # Debian keeps the packages that Node and npm are made of apart from them.
    shared = [path for path in ("/usr/share/nodejs", "/usr/share/node_modules") if Path(path).exists()]
    paths = {gh: "/usr/bin/gh", node: "/usr/bin/node", NPM.parents[1]: NPM.parents[1]}
    paths |= {path: path for path in (*libraries, *shared)}
    return [*(f"--volume={one}:{inside}:ro" for one, inside in paths.items())]


def test_gh_and_npm_publish_have_the_login_and_not_the_token(tmp_path):
    gh = (TOOLS / "gh/bin/gh").resolve()
    with places.opened(tmp_path, "container") as place, serving(place) as server:
        place.settings["remote"]["container"]["run_options"] += lent(gh)
        place.set()
        url = f"https://{server.host}/npm/"
        place.env |= {"PATH": f"{place.env['PATH']}:{gh.parent}", "GH_REPO": f"{server.host}/o/r"}
        login = f"{server.host}:\n  user: me\n  oauth_token: {TOKEN}\n"
        place.write(place.home / ".config/gh/hosts.yml", login, 0o600)
        place.write(place.home / ".config/gh/config.yml", 'version: "1"\n')
        place.write(place.home / ".npmrc", f"registry={url}\n{url[6:]}:_authToken={TOKEN}\n")
        place.write(place.project / "package.json", json.dumps({"name": "lib", "version": "1.0.0"}))
        place.write(place.project / "bin/npm", f'#!/bin/sh\nexec node {NPM} "$@"\n', 0o755)

        run(place, "touch started", "allow")
        repo = f"-R {server.host}/o/r"
        read = run(place, f"gh pr list {repo} --json title | cat; env", "allow")
        assert "Fix it" in read.stdout and TOKEN not in read.stdout, read
        written = run(place, f"gh pr create {repo} -t Fix -b text -H topic -B main", "ask")
        assert "/pull/1" in written.stdout, written
        settings = "PATH=$PATH:bin; export npm_config_update_notifier=false"
        aimed = f"grep -qx registry={url} $npm_config_globalconfig"
        published = run(place, f"{settings}; {aimed} && npm publish && env", "ask")
        assert published.returncode == 0 and TOKEN not in published.stdout, published
        assert server.writes == ["createPullRequest", "PUT /npm/lib"]


def test_gh_reads_on_the_host_until_the_container_has_gh(tmp_path):
    with places.opened(tmp_path, "container") as place:
        gh = place.write(place.root / "bin/gh", "#!/bin/sh\necho from the host\n", 0o755)
        place.env["PATH"] += f":{gh.parent}"
        for _ in ("before it has started", "once it runs"):
            assert place.through_hook("gh pr view 3 | tr a-z A-Z").stdout == "FROM THE HOST\n"
        assert "outside the sandbox" in place.hook("gh pr merge 3").reason
        place.set(remote={"bootstrap": "echo 'echo from inside' > /usr/bin/gh; chmod +x /usr/bin/gh"})
        assert place.through_hook("touch made").returncode == 0
        assert place.through_hook("gh pr view 3 | tr a-z A-Z").stdout == "FROM INSIDE\n"
