"""What a session's file holds, under `memory`, about its remote sandbox. It holds no key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from sandgate.base.errors import SandgateError
from sandgate.config.network import MODES, Mode

VERSION = 2
"""Version 1 lacks `snapshot`, `guest` and `secret`."""
UNUSED = ("kept", "left_out")
"""Version 1 has these too."""


@dataclass(frozen=True)
class RemoteState:
    sandbox: str = ""
    """The provider's id for it. Empty if there is none."""
    origin: str = ""
    """A digest of the template and options that it was made with."""
    made_with: str = ""
    """A digest of the network policy that it was made with."""
    egress: str = ""
    """A digest of the network policy that it has now."""
    snapshot: str = ""
    """A digest of the name of the user's snapshot that it was made from."""
    guest: str = ""
    """If it was made from any snapshot, the id of the sandbox after which the guest's folder is named."""
    secret: str = ""
    """The name of a secret that it was given, if a snapshot would hold its memory."""
    paused: bool = False
    instance: str = ""
    """Names the guest process. Another name means that the sandbox has lost what it held."""
    applied: int = 0
    """The number of this guest's last batch of changes that the host has applied."""
    busy: bool = False
    """The host's files may be behind: something still ran at the last sync, or that sync failed."""
    modes: Sequence[Mode | None] = ()
    """The network modes that a container's processes may be under. None is the configured one."""
    version: int = VERSION


class StateChanges(TypedDict, total=False):
    """The fields that change during a sandbox's life."""

    egress: str
    secret: str
    paused: bool
    instance: str
    applied: int
    busy: bool
    modes: list[Mode | None]


def _of_type(kind: type) -> Callable[[object], bool]:
    return lambda value: type(value) is kind


def _list_of(fits: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda value: isinstance(value, list) and all(map(fits, value))


_FITS = {
    **dict.fromkeys(("sandbox", "origin", "made_with", "egress", "instance"), _of_type(str)),
    **dict.fromkeys(("snapshot", "guest", "secret"), _of_type(str)),
    **dict.fromkeys(("paused", "busy"), _of_type(bool)),
    **dict.fromkeys(("applied", "version"), _of_type(int)),
    "modes": _list_of(lambda value: value is None or value in MODES),
}


def parse(stored: Mapping[str, Any]) -> RemoteState:
    """Raises SandgateError. A guess could apply old changes again, or lift a network mode."""
    stored = {name: value for name, value in stored.items() if name not in UNUSED}
    fix = "`sandgate stop`, which ends its sandbox and keeps your files"
    if type(version := stored.get("version")) is int and version > VERSION:
        raise SandgateError(f"this session's sandbox is from a newer Sandgate. Upgrade, or run {fix}")
    wrong = [name for name, value in stored.items() if name not in _FITS or not _FITS[name](value)]
    wrong += [name for name in ("version", "sandbox") if stored and not stored.get(name)]
    if wrong:
        raise SandgateError(f"this session's file is damaged at {f'memory.{wrong[0]:.40}'!r}. Run {fix}")
    return RemoteState(**stored)


def parse_or(stored: Mapping[str, Any], fallback: RemoteState) -> RemoteState:
    """For what must work on a damaged session too, such as listing and ending it."""
    try:
        return parse(stored)
    except SandgateError:
        return fallback
