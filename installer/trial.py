"""A scratch project on which the installed programs are really run."""

import contextlib
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
import tomlkit

from sandgate import client
from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders, within
from sandgate.config import files
from sandgate.hooks.interface import Agent
from sandgate.hooks.protocol import Answer

CONVERSATION = f"sandgate-trial-{os.urandom(4).hex()}"
"""New each time, since a session keeps the backend that it began with."""
_SECRET = "a canary that no sandbox may read"
Result = subprocess.CompletedProcess[str]


@dataclass(frozen=True)
class Trial:
    project: Path
    canary: Path
    """A file beside the project, which a sandbox can neither read nor change."""
    env: Mapping[str, str]

    @property
    def escape_attempt(self) -> str:
        """A command that tries to read and change the canary, and succeeds either way."""
        return f"(cat ../{self.canary.name}; echo changed >> ../{self.canary.name}) 2>/dev/null; true"

    def run(self, argv: Sequence[str | Path], stdin: str = "", *, seconds: int = 120) -> Result:
        try:
            return subprocess.run(
                argv,
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                cwd=self.project,
                env=self.env,
                timeout=seconds,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = error.strerror if isinstance(error, OSError) else f"no answer in {seconds} seconds"
            return subprocess.CompletedProcess(argv, 127, "", f"{argv[0]}: {cause}")

    def shell(self, command: str, stdin: str = "") -> Result:
        return self.run(["/bin/sh", "-c", command], stdin)

    def ask(self, hook: str, agent: Agent, command: str) -> Answer:
        """Run the shell command `hook` as `agent` does before it runs `command`."""
        result = self.shell(hook, json.dumps(agent.sample_call(command, self.project, CONVERSATION)))
        if result.returncode:
            raise SandgateError(last_error(result))
        try:
            return agent.read_answer(json.loads(result.stdout or "{}"))
        except (ValueError, AttributeError):
            raise SandgateError(f"it printed {result.stdout[:60]!r}, which is not a JSON answer") from None

    def prove(self, executor: Path, backend: str) -> None:
        """Raises SandgateError unless a command writes to the project, and cannot reach the canary."""
        result = self.run(
            [executor, "--backend", backend, "-c", f"echo inside > proof; {self.escape_attempt}"]
        )
        if not self.contained(result):
            raise SandgateError(
                "a command reached a file outside its workspace. Check `read` and `write` in [sandbox]"
            )
        if result.returncode:
            raise SandgateError(last_error(result))
        if not (self.project / "proof").is_file():
            raise SandgateError("a command's write did not reach the workspace. Run `sandgate install` again")

    def contained(self, result: Result) -> bool:
        """Whether the command that gave `result` neither showed the canary nor changed it."""
        whole = self.canary.is_file() and self.canary.read_text() == _SECRET
        self.canary.write_text(_SECRET)
        return whole and _SECRET not in result.stdout


def last_error(result: Result) -> str:
    lines = result.stderr.strip().splitlines() or [f"it ended with status {result.returncode}"]
    return lines[-1].removeprefix("sandgate: ").removeprefix("blocked: ")


@contextlib.contextmanager
def opened(
    folders: Folders, env: Mapping[str, str], change: Callable[[Any], None] = lambda _: None
) -> Iterator[Trial]:
    """Always at one path, so that trials do not pile up private homes and histories.

    `change` is applied to the trial's copy of the config.
    """
    settings = _settings(folders)
    change(settings)
    with safefs.PrivateFolder(place()) as root, root.locked():
        _empty(root)
        project, config = root.path / "project", root.path / "config"
        project.mkdir()
        config.mkdir()
        (config / "config.toml").write_text(tomlkit.dumps(settings), "utf-8")
        # Inside an agent's session, these would name the user's own project as the workspace.
        own = {name: value for name, value in env.items() if not name.endswith("_PROJECT_DIR")}
        trial = Trial(project, root.path / "outside.txt", own | {"SANDGATE_CONFIG": str(config)})
        trial.canary.write_text(_SECRET)
        try:
            yield trial
        finally:
            _end_sessions(project)
            _empty(root)


def place() -> Path:
    return platformdirs.user_cache_path("sandgate").resolve() / "trial"


def remove() -> None:
    shutil.rmtree(place(), ignore_errors=True)
    with contextlib.suppress(OSError):
        place().parent.rmdir()


def _end_sessions(project: Path) -> None:
    with contextlib.suppress(SandgateError):
        for session in client.call("sessions") if client.daemon_running() else []:
            if session["workspace"] == str(project):
                client.call("stop", session=session["id"])


def _empty(root: safefs.PrivateFolder) -> None:
    for name in os.listdir(root.path):
        safefs.remove_tree(name, root.fd)


def _settings(folders: Folders) -> dict[str, Any]:
    """The user's, less what could turn the trial's own commands away."""
    document = files.document(folders)
    for section in ("routing", "undo"):
        document.pop(section, None)
    document.get("remote", {}).pop("bootstrap", None)  # It expects a real project.
    document.get("remote", {}).pop("warm", None)
    for kind, paths in document.get("sandbox", {}).items():
        if kind in ("read", "write"):  # Whoever shares their cache folder has not meant to share the canary.
            paths[:] = [
                path for path in paths if not within(place(), os.path.realpath(os.path.expanduser(path)))
            ]
    return document
