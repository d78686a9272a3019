"""Reads an agent's other settings for what would keep an installed hook from running."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.hooks.files import is_our_command
from sandgate.hooks.interface import Problem
from sandgate.hooks.settings import dig, loose_json
from sandgate.installer import edits
from sandgate.installer.findings import CheckContext

_REWRITES = rb"updatedInput|updated_input|modifiedArgs|modifiedInput"
_LARGEST_PROGRAM = 64 << 20


def load(path: Path) -> Any:
    """A file that cannot be read switches nothing off."""
    try:
        return loose_json(edits.decode(edits.read(path) or b""))
    except (SandgateError, ValueError, RecursionError):
        return None


class SettingsInspector:
    """The `Inspector` that an agent's module is given."""

    def __init__(self, context: CheckContext) -> None:
        self.folders, self.env, self.workspace = context.folders, context.env, context.workspace
        self.scratch = context.trial.canary.parent
        self._trial = context.trial

    def load(self, path: Path) -> Any:
        return load(path)

    def read(self, path: Path) -> bytes:
        try:
            return edits.read(path) or b""
        except SandgateError:
            return b""

    def output(self, argv: Sequence[str], env: Mapping[str, str]) -> str:
        return replace(self._trial, env={**self.env, **env}).run(argv, seconds=20).stdout

    def switches(self, paths: Iterable[Path], off: Mapping[str, object]) -> Iterator[Problem]:
        for path in paths:
            document = load(path)
            for name, value in off.items():
                if dig(document, *name.split(".")) is value:
                    setting = f"{name} = {str(value).lower()}"
                    yield Problem(f"{setting} in {path} switches the hook off", "Remove that setting")

    def variables(
        self,
        env: Mapping[str, Any],
        names: Iterable[str],
        place: object,
        effect: str = "switches the hook off",
    ) -> Iterator[Problem]:
        for name in names:
            if str(env.get(name, "")).lower() in ("1", "true", "yes", "on"):
                yield Problem(f"{name} in {place} {effect}", "Unset it")

    def other_hooks(
        self, paths: Iterable[Path], event: str, tool: str, sign: bytes = _REWRITES
    ) -> Iterator[Problem]:
        """They are read and never run: a project's may be anyone's."""
        project = self.workspace or self.folders.home
        for path in paths:
            for command in _commands(dig(load(path), "hooks", event), tool):
                name = f"{command[:80]!r} in {path}"
                if any(re.search(sign, text) for text in _texts(command, path, project)):
                    detail = f"another hook rewrites shell commands, and only one rewrite wins: {name}"
                    yield Problem(detail, "Remove that hook, or keep it from matching the shell tool")
                else:
                    detail = f"another hook sees shell commands: {name}"
                    yield Problem(
                        detail, "If it rewrites them, remove it: only one rewrite wins", certain=False
                    )


def _commands(groups: Any, tool: str) -> Iterator[str]:
    for group in groups if isinstance(groups, list) else []:
        if isinstance(group, dict) and _matches(group.get("matcher"), tool):
            hooks = group.get("hooks", [group])
            for hook in hooks if isinstance(hooks, list) else []:
                command = dig(hook, "command") or dig(hook, "bash")
                if isinstance(command, str) and not is_our_command(command):
                    yield command


def _matches(matcher: object, tool: str) -> bool:
    if not isinstance(matcher, str) or matcher in ("", "*"):
        return True
    try:
        return re.search(matcher, tool) is not None
    except re.error:
        return False


def _texts(command: str, settings: Path, project: Path) -> Iterator[bytes]:
    """The command, and each script or program that it names."""
    yield command.encode(errors="replace")
    command = re.sub(r"\$\{?\w+_PROJECT_DIR\}?", lambda _: str(project), command)
    command = re.sub(r"\$\{?\w+_PLUGIN_ROOT\}?", lambda _: str(settings.parent.parent), command)
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    for word in words:
        path = os.path.expanduser(os.path.expandvars(word))
        try:
            yield safefs.read(
                os.path.realpath(project / (shutil.which(path) or path)), limit=_LARGEST_PROGRAM
            )
        except (OSError, ValueError):
            continue
