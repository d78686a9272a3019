"""Signs git commits and tags with the user's key, and nothing else."""

import re
import shlex
import socket
import tempfile
from pathlib import Path

from sandgate import control
from sandgate.base.errors import Refused, SandgateError
from sandgate.logins import programs
from sandgate.logins.programs import ProgramOutput
from sandgate.policy import Policy, tool_settings

_SECONDS = 120
"""Long enough to type a passphrase or touch a key."""
_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_PERSON = rb"[^<>\n]*<[^<>\n]*> -?\d{1,20} [+-]\d{4}\n"
_OBJECTS = {
    "commit": re.compile(
        rb"tree %b\n(?:parent %b\n)*author %bcommitter %b" % (_ID, _ID, _PERSON, _PERSON)
        + rb"(?:(?:encoding|mergetag|change-id) [^\n]*\n(?: [^\n]*\n)*)*\n"
    ),
    "tag": re.compile(rb"object %b\ntype (?:commit|tree|blob|tag)\ntag [^\s]+\ntagger %b\n" % (_ID, _PERSON)),
}
_ASKING = ("user.signingkey", "gpg.ssh.defaultkeycommand")
_SWITCHES = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")
_FROM_REPOSITORY = ("user.signingkey", "gpg.format", *_SWITCHES)
"""No program: its path could lead into the workspace."""


def user_settings(policy: Policy) -> dict[str, str]:
    """The user's git settings if they ask for signing, less any that a sandbox could have written."""
    found = dict(
        tool_settings.git_settings(policy.env, policy.folders, policy.workspace.git_dir, trusted=True)
    )
    local = control.own_git_settings(policy.folders, policy.workspace)
    found |= {key: local[key] for key in _FROM_REPOSITORY if key in local}
    switched_on = any(found.get(key, "").lower() in ("true", "yes", "on", "1") for key in _SWITCHES)
    return found if switched_on or any(map(found.get, _ASKING)) else {}


def kind(data: bytes) -> str:
    """`commit` or `tag`. Raises Refused for anything else, a push certificate included."""
    for name, header in _OBJECTS.items():
        if header.match(data) and b"\0" not in data:
            return name
    raise Refused("the host signs git commits and tags, and this is neither")


def sign(data: bytes, policy: Policy, caller: socket.socket) -> ProgramOutput:
    """The signature, on standard output. `data` has passed `kind`."""
    git = user_settings(policy)
    if not git or not policy.config.host.sign:
        raise Refused("signing is off. It needs host.sign, and a key in the user's git settings")
    with tempfile.TemporaryDirectory(prefix="signing-", dir=policy.folders.state) as folder:
        payload = Path(folder, "object")
        payload.write_bytes(data)
        if git.get("gpg.format") == "ssh":
            key = _ssh_key(git, policy, Path(folder))
            argv = [git.get("gpg.ssh.program", "ssh-keygen"), "-Y", "sign", "-n", "git", *key, str(payload)]
        else:
            key = ["-u", git.get("user.signingkey") or f"<{git.get('user.email', '')}>"]
            argv = [_gpg(git), "--output", f"{payload}.sig", "-bsa", *key, str(payload)]
        answer = programs.run(argv, policy, _SECONDS, caller=caller)
        signature = payload.with_suffix(".sig")
        if answer.status or not signature.exists():
            said = answer.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise SandgateError(f"{argv[0]} did not sign on the host ({said}). The user can unlock the key")
        return ProgramOutput(0, signature.read_bytes())


def _gpg(git: dict[str, str]) -> str:
    if git.get("gpg.format") == "x509":
        return git.get("gpg.x509.program", "gpgsm")
    return git.get("gpg.openpgp.program") or git.get("gpg.program", "gpg")


def _ssh_key(git: dict[str, str], policy: Policy, folder: Path) -> list[str]:
    key = git.get("user.signingkey", "")
    if not key and (command := shlex.split(git.get("gpg.ssh.defaultkeycommand", ""))):
        listed = programs.run([programs.fixed(word, policy) for word in command], policy, _SECONDS)
        key = "key::" + listed.stdout.decode(errors="replace").partition("\n")[0].removeprefix("key::")
    if key.startswith(("key::", "ssh-")):
        (folder / "key.pub").write_text(key.removeprefix("key::") + "\n")
        return ["-f", str(folder / "key.pub"), "-U"]
    if not key.startswith(("/", "~/")):
        raise Refused("user.signingkey must be a public key, or a path from / or ~/")
    return ["-f", programs.fixed(key, policy)]
