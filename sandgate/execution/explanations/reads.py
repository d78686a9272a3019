"""Paths that a command wanted, and that the host has and the sandbox lacks.

Nothing reports a failed read, so the candidates come from the command's words, and after a failure from its
errors and scripts. Each is then checked against both sides.
"""

import os
import re
from collections.abc import Iterator

from sandgate.backends.local import system
from sandgate.backends.local.plan import Mount
from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.base.folders import within
from sandgate.execution.explanations import advice
from sandgate.execution.explanations.evidence import Evidence
from sandgate.shell import mentions

_WORD = re.compile(r"""[^\s'"`‘’<>|&;():=,\[\]]+""")
_QUOTED = re.compile(r"""['"‘]([~/.][^'"’\n]*)['"’]""")
_PARENT = re.compile(r"""['"]\.\.['"]\s*[,/]\s*['"]""")
"""As in `join(here, "..", "lib")`."""
_MISSING = re.compile(
    r"(?i)no such file|ENOENT|permission denied|EACCES|not found|cannot find|not exist"
    r"|cannot change to|can't cd"
)
_MOST_PATHS = 40


def named(evidence: Evidence) -> list[str]:
    """The paths that its text uses."""
    words = [
        word
        for call in evidence.calls
        for word in (*call.assignments, *mentions.words_used(call), *call.files)
    ]
    return _paths("\n".join(f"'{word}'" for word in words), str(evidence.command.cwd), evidence)


def explain(evidence: Evidence, sandbox: LocalSandbox) -> Iterator[tuple[str, str]]:
    cwd = str(evidence.command.cwd)
    errors = "\n".join(filter(_MISSING.search, evidence.errors.splitlines()))
    paths = named(evidence) + _paths(errors, cwd, evidence)
    for script, text in evidence.scripts.items() if evidence.failed else ():
        quoted = " ".join(f"'{path}'" for path in _QUOTED.findall(_PARENT.sub("'../", text)))
        for path in _paths(quoted, cwd, evidence) + _paths(quoted, os.path.dirname(script), evidence):
            paths.append(path if os.path.lexists(path) else os.path.dirname(path))  # An import has no suffix.
    for path in dict.fromkeys(paths):
        if found := _explain(path, evidence, sandbox):
            yield found


def _paths(text: str, base: str, evidence: Evidence) -> list[str]:
    text = text.replace("${HOME}", "~").replace("$HOME", "~")
    hides = bool(evidence.policy.config.sandbox.hide)
    found = []
    for word in dict.fromkeys(_QUOTED.findall(text) + _WORD.findall(text)):
        if (hides or "/" in word or word.startswith(".")) and "\0" not in word and not word.startswith("//"):
            word = f"{evidence.policy.folders.home}{word[1:]}" if word.startswith("~/") else word
            found.append(os.path.normpath(os.path.join(base, word)))
    return found[:_MOST_PATHS]


def masked(mount: Mount | None) -> tuple[str, str] | None:
    """The cause and note for a path that `mount` covers up. No grant opens it, for reading or writing."""
    if mount and mount.role == "hidden":
        cause = "sandbox.hide or the agent's settings"
        return mount.target, f"{mount.target} is hidden by {cause}. The user can change that"
    if mount and mount.role == "restricted" and mount.kind == "mask":
        return mount.target, f"{mount.target} is hidden in the sandbox: {advice.AGENTS_OWN}"
    if mount and mount.role == "secret":
        return mount.target, f"{mount.target} may hold secrets, so the sandbox does not show them"
    return None


def _explain(path: str, evidence: Evidence, sandbox: LocalSandbox) -> tuple[str, str] | None:
    mount = sandbox.plan.at(path)
    if found := masked(mount):
        return found
    if mount:
        absent = mount.role == "home" and not os.path.lexists(mount.source + path[len(mount.target) :])
    else:
        made_inside = any(within(path, top) for top in ("/proc", "/dev", "/run")) or path in ("/", "/var")
        absent = not (made_inside or system.holds(path))
    if not absent or not os.path.lexists(path) or any(within(target, path) for target in sandbox.plan.mounts):
        return None
    return path, f"{path} is outside the sandbox. {advice.for_path(path, evidence.policy, write=False)}"
