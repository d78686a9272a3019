"""What a user does with a release. Each function leaves the files of one fixture.

What it returns is what the release told the user, such as an id. The tests get that as `world.told`.
"""

import contextlib
import os
import re
import signal

from tests import payloads
from tests.backends.standins.e2b import Cube
from tests.compatibility import archive
from tests.network.servers import Web
from tests.world import wait_for

SETTLED = '[network]\nallow = []\n[remote.container]\nengine = "/nonexistent"\n'
"""With this config, `install` and `doctor` ask no registry and no container engine."""
OWN_SETTINGS = {
    ".claude/settings.json": '{\n\t"model": "mine",\n\t"hooks": {}\n}\n',
    ".codex/config.toml": '# Mine.\nmodel = "mine"\n',
    ".gemini/settings.json": '{\n  // Mine.\n  "theme": "dark"\n}',
}
LONG_COMMAND = "echo stored > stored.txt # " + "'" * 3000
REMOTE = '[sandbox]\nbackend = "cube"\n'
_CONFIG = """\
version = 1

# A comment of the user's.
[sandbox]
hide = ["private.txt"]

[[routing.rules]]
prefix = "terraform destroy"
verdict = "deny"
reason = "the user's rule"

[host.tools.greet]
argv = ["echo", "hello", "{name}"]
budget = 2
parameters.name = { pattern = "[a-z]+" }

[host.tools.planted]
argv = ["~/project/tool"]

[host.tools.own]
argv = ["~/tools/tool"]
"""


def succeed(result):
    assert result.returncode == 0, result
    return result


def config(world):
    world.configure(_CONFIG)
    succeed(world.sandgate("allow", "api.example.invalid:443"))
    world.write(world.project / "private.txt", "hidden\n")
    world.write(world.project / ".sandgate.toml", '[sandbox]\npass_env = ["PROJECT_TOKEN"]\n')
    succeed(world.sandgate("trust"))


def history(world):
    world.commit({"edited.txt": "first\n", "src/removed.sh": "echo removed\n"})
    (world.project / "src/removed.sh").chmod(0o755)
    succeed(world.sh("echo second > edited.txt; ln -s edited.txt link"))
    succeed(world.sh("git add edited.txt && git commit -qm second"))
    assert world.sh("rm -r src; exit 3").returncode == 3
    succeed(world.sh("echo regretted > undone.txt"))
    succeed(world.sandgate("undo", "--yes"))
    world.write(world.project / "by-hand.txt", "the user's\n")
    log = world.report("log")
    assert world.hook("sudo true").verdict == "ask"  # This stays in the journal.
    return {"log": log}


def receipts(world):
    (world.project / "older").mkdir()
    succeed(world.exec("--result-file", "older/receipt.json", "-c", "true"))
    result = world.exec("--result-file", "receipt.json", "-c", "echo out; echo err >&2; exit 3")
    assert result.returncode == 3, result


def copies(world):
    world.write(world.project / "original.txt", "original\n")
    said = succeed(world.exec("--copy", "--keep-sandbox", "-c", "echo made > made.txt")).stderr
    return {"copy": re.search(r"kept in (\S+)", said)[1]}


def sessions(world):
    world.configure(_CONFIG)
    for tool in (world.project / "tool", world.home / "tools/tool"):
        world.write(tool, "#!/bin/sh\necho ran\n", 0o755)
    succeed(world.exec("--session", "named", "-c", "echo kept > ~/note; sandgate call greet name=first"))
    stored = world.hook(LONG_COMMAND).command
    assert "stored-command" in stored
    return {"routed": world.hook("touch routed.txt").command, "stored": stored}


def approvals(world):
    for command in ("sudo true once", "sudo true waiting", "ssh host.invalid true"):
        assert world.hook(command, "codex").verdict == "deny"
    once, waiting, prefix = (ticket["id"] for ticket in world.report("approve"))
    succeed(world.sandgate("approve", once))
    succeed(world.sandgate("approve", prefix, "--prefix", "ssh host.invalid"))
    return {"waiting": waiting}


def grants(world):
    succeed(world.sandgate("allow", "--push", "agent/*", "--project"))
    succeed(world.sandgate("allow", "--secret", "MY_KEY", "--to", "api.example.invalid"))


def control(world):
    world.write(world.project / ".claude/settings.json", '{"model": "mine"}\n')
    world.git("config", "core.pager", "cat")
    succeed(world.sh("git remote add added https://example.invalid/added"))
    commands = {
        "file": """mkdir .gemini; echo '{"model": "theirs"}' > .gemini/settings.json""",
        "key": "git config core.editor ./editor",
    }
    told = {name: re.search(r"--restore (\w+)", world.sh(text).stderr) for name, text in commands.items()}
    # The first release gave the ids only in its notes.
    listed = {"key" if one["key"] else "file": one["id"] for one in world.report("status").get("held", [])}
    return listed or {name: found[1] for name, found in told.items()}


def killed(world):
    """The daemon dies before it has seen a command's change to a control file."""
    command = "echo started; until [ -e go ]; do sleep 0.05; done; git config core.editor ./editor; sleep 60"
    with world.start(world.folders.executor, "--keep-alive", "-c", command) as call:
        call.stdout.readline()
        daemon = world.report("status")["daemon"]["pid"]
        os.kill(daemon, signal.SIGSTOP)
        try:
            world.write(world.project / "go", "")
            wait_for(lambda: "editor" in (world.project / ".git/config").read_text())
        finally:
            os.kill(daemon, signal.SIGKILL)
    return {"command": command}


def notes(world):
    """Its successor puts the change aside, and has had no caller to tell."""
    killed(world)
    succeed(world.exec("--version"))


def tmp(world):
    file = archive.published(world.root)
    succeed(world.sh(f"echo first > {file}"))
    assert file.read_text() == "first\n"


def remote(world):
    world.configure(REMOTE)
    world.write(world.project / ".gitignore", ".env\n")
    world.write(world.project / ".env", "PASSWORD=not-a-real-one\n")
    with contextlib.closing(Cube(world.root / "provider", None)) as server:
        world.env |= server.env()
        succeed(world.sh("test ! -e .env && rm .gitignore"))
        sandbox = server.live()[0].id
        world.close()
    return {"sandbox": sandbox}


def snapshots(world):
    world.configure(REMOTE)
    with contextlib.closing(Cube(world.root / "provider", None)) as server:
        world.env |= server.env()
        succeed(world.sh("true"))
        saved = world.report("snapshot", "save", "ready")["sandbox"]["id"]
        (box,) = server.live()
        world.close()
    return {"snapshot": saved, "sandbox": box.id, "token": box.token, "made_with": box.made_with}


def refused_hosts(world):
    with contextlib.closing(Web()) as server:
        assert world.attempt(f"curl -fsS http://localhost:{server.port}/").returncode
    world.close()
    return {"host": f"localhost:{server.port}"}


def install(world):
    world.configure(SETTLED)
    for name, text in OWN_SETTINGS.items():
        world.write(world.home / name, text)
    succeed(world.sandgate("install", "--mcp", *(f"--agent={agent}" for agent in payloads.AGENTS)))
    succeed(world.sandgate("install", "--project", "--agent=claude"))


ALL = (
    config,
    history,
    receipts,
    copies,
    sessions,
    approvals,
    grants,
    control,
    killed,
    notes,
    tmp,
    remote,
    snapshots,
    refused_hosts,
    install,
)
