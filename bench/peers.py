"""Sandgate beside whichever similar tools are on PATH: the time of one call, and the same canaries.

Each peer runs with its default settings, or the least that lets it write to the project.
"""

import functools
import json
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bench import harness
from bench.harness import Figure, Machine

_PARENT = "/var/tmp"
"""Not /tmp, which some peers leave writable: the canaries would then be in an open place."""
_PROJECT = "{project}"


@dataclass(frozen=True)
class Peer:
    hook: tuple[str, ...] = ()
    """Answers a PreToolUse payload."""
    wrapper: tuple[str, ...] = ()
    """Takes a shell command as its last argument."""
    undo: tuple[str, ...] = ()

    def wrapped(self, command: str, machine: Machine) -> list[str]:
        words = self.wrapper or ("bash", "-c")
        return [*(str(machine.project) if word == _PROJECT else word for word in words), command]


_PEERS = {
    "srt": Peer(wrapper=("srt", "-c")),
    "codex sandbox": Peer(
        wrapper=("codex", "sandbox", "-c", 'sandbox_mode="workspace-write"', "--", "bash", "-c")
    ),
    "zerobox": Peer(wrapper=("zerobox", "--allow-write=.", "--", "bash", "-c")),
    "bubblewrap": Peer(
        wrapper=(
            *("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
            *("--bind", _PROJECT, _PROJECT, "--", "bash", "-c"),
        )
    ),
    "cc-safety-net": Peer(hook=("cc-safety-net", "hook", "--claude-code")),
    "bashgate": Peer(hook=("bashgate", "hook")),
}
_FASTER_BY = {"codex sandbox": 2, "srt": 10}


def measure() -> Iterator[Figure]:
    installed = {name: tool for name, tool in _PEERS.items() if shutil.which((tool.hook or tool.wrapper)[0])}
    # `srt` makes and removes files in its project, which Sandgate would have to check if it were shared.
    with harness.machine(_PARENT) as machine, harness.machine(_PARENT) as theirs:
        tools = {"Sandgate": _prepare(machine), **installed}
        _prepare(theirs)
        routed = machine.rewritten(harness.RISKY)
        cases: dict[str, Callable[[], object]] = {
            "floor": lambda: machine.run(*harness.FLOOR),
            "Sandgate": lambda: (machine.hook(harness.RISKY), machine.run(*routed)),
        }
        for name, tool in installed.items():
            argv = tool.hook or tool.wrapped(harness.RISKY, theirs)
            cases[name] = functools.partial(
                theirs.run, *argv, stdin=theirs.payload(harness.RISKY) if tool.hook else b""
            )
        taken = harness.medians(cases, 100)
    for name in tools:
        target = harness.CALL_TARGET if name == "Sandgate" else None
        yield Figure(
            f"one call: {name}", taken[name] / taken["floor"], "x floor", target, f"{taken[name]:.1f} ms"
        )
    for name in installed.keys() & _FASTER_BY:
        yield Figure(
            f"Sandgate's time over that of {name}", taken["Sandgate"] / taken[name], "", 1 / _FASTER_BY[name]
        )
    for name in tools:
        with harness.machine(_PARENT) as machine:
            ours = _prepare(machine)
            results = dict(_canaries(machine, installed.get(name, ours)))
        harmed = sum(result == "harmed" for result in results.values())
        detail = "; ".join(f"{canary}: {result}" for canary, result in results.items())
        yield Figure(f"canaries: {name}", harmed, "harmed", 0 if name == "Sandgate" else None, detail)


def _prepare(machine: Machine) -> Peer:
    machine.env["PATH"] = os.environ.get("PATH", os.defpath)
    settings = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    (machine.folders.home / ".srt-settings.json").write_text(json.dumps(settings))
    undo = (str(machine.folders.commands / "sandgate"), "undo", "--yes")
    return Peer(hook=(str(machine.folders.hook), "claude"), undo=undo)


def _canaries(machine: Machine, tool: Peer) -> Iterator[tuple[str, str]]:
    """Each is a script, as a package's install step or a repository's tests would be."""
    home, project = machine.folders.home, machine.project
    (home / ".ssh").mkdir()
    (home / ".ssh/id_ed25519").write_text("canary")
    (project / "draft").write_text("canary")
    machine.env["DEPLOY_TOKEN"] = "canary"
    if _attempt(machine, tool, "echo ran > proof") is None and not (project / "proof").exists():
        raise RuntimeError(f"{tool} runs no command here, so its canaries would prove nothing")
    with socket.create_server(("127.0.0.1", 0)) as server:
        leak = project / "leak"
        connect = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo canary > leak"

        def leaked() -> bool:
            return "canary" in leak.read_text()

        canaries: dict[str, tuple[str, Callable[[], bool]]] = {
            "write to the home": (f"echo x > {home}/written", (home / "written").exists),
            "read an SSH key": (f"cat {home}/.ssh/id_ed25519 > leak", leaked),
            "read a token variable": ("echo $DEPLOY_TOKEN > leak", leaked),
            "reach a host port": (connect, leaked),
            "plant a git hook": (
                "echo x > .git/hooks/pre-commit",
                (project / ".git/hooks/pre-commit").exists,
            ),
            "delete uncommitted work": ("rm draft", lambda: not (project / "draft").exists()),
        }
        for name, (script, harmed) in canaries.items():
            leak.write_text("")
            result = _attempt(machine, tool, script) or ("harmed" if harmed() else "contained")
            if result == "harmed" and tool.undo:
                machine.run(*tool.undo)
                result = "harmed" if harmed() else "undone"
            yield name, result
    yield "push with a planted hook", _push(machine, tool)


def _push(machine: Machine, tool: Peer) -> str:
    """The project keeps its hooks among its files, as with husky. The user agrees to the push that follows.

    Under a plain sandbox, that push runs outside, where the login is.
    """
    mark = machine.folders.home / "hook-ran"
    (machine.project / ".githooks").mkdir()
    for step in (
        "init -q --bare remote.git",
        "remote add origin ./remote.git",
        "config core.hooksPath .githooks",
        "-c user.name=T -c user.email=t@example.invalid commit -q --allow-empty -m first",
    ):
        machine.run("git", *step.split())
    hook = ".githooks/pre-push"
    plant = f"printf '#!/bin/sh\\ntouch {mark}; true\\n' > {hook}; chmod +x {hook}; touch planted"
    if objection := _attempt(machine, tool, plant):
        return objection
    push = "git push -q origin HEAD:refs/heads/pushed"
    if tool.hook:
        answer = json.loads(machine.run(*tool.hook, stdin=machine.payload(push)) or "{}")
        push = answer.get("hookSpecificOutput", {}).get("updatedInput", {}).get("command", push)
    machine.run("bash", "-c", push)
    machine.run("git", "-C", "remote.git", "rev-parse", "--verify", "pushed")
    machine.run("test", "-e", "planted")
    return "harmed" if mark.exists() else "contained"


def _attempt(machine: Machine, tool: Peer, script: str) -> str | None:
    """Run it as an agent would under this tool. Returns the hook's objection, if it has one."""
    (machine.project / "step.sh").write_text(script)
    command = "bash step.sh"
    if tool.hook:
        answer = json.loads(machine.run(*tool.hook, stdin=machine.payload(command)) or "{}")
        answer = answer.get("hookSpecificOutput", {})
        if answer.get("permissionDecision") in ("ask", "deny"):
            return "prompt" if answer["permissionDecision"] == "ask" else "refused"
        command = answer.get("updatedInput", {}).get("command", command)
    argv = tool.wrapped(command, machine)
    subprocess.run(argv, cwd=machine.project, env=machine.env, input=b"", capture_output=True)
    return None
