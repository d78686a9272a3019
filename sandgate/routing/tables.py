"""Loads the tables in `data/`. Each file's head explains its keys."""

import functools
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class HostTool:
    """A tool, or one subcommand, with the options under which it runs on the host unasked."""

    names: tuple[str, ...]
    good: tuple[str, ...]
    bad: tuple[str, ...]
    kind: Literal["text", "plain", "names", "lookup", "filter", "service", "own"]
    options: str = ""
    at_most: int | None = None
    shape: str = ""
    needs: str = ""
    values: tuple[tuple[str, str], ...] = ()
    builtin: bool = False
    steered_by: str = ""


@dataclass(frozen=True)
class AllowedForm:
    """Subcommands, with the options that an agent's allow rule settles for them."""

    names: tuple[str, ...]
    options: str
    settled: tuple[str, ...]
    asks: tuple[str, ...]


@dataclass(frozen=True)
class Login:
    """Commands that cannot do their work without the user's credentials or a host daemon."""

    names: tuple[str, ...]
    why: str
    asks: tuple[str, ...]
    sandboxed: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    valued: str | None = None
    when: str = ""
    except_when: str = ""
    runs_operands: bool = False
    incidental: bool = False
    standalone: bool = False


@dataclass(frozen=True)
class Escape:
    """The ways in which a tool can be made to run another program."""

    names: tuple[str, ...]
    allowed: tuple[str, ...]
    refused: tuple[str, ...]
    options: str = ""
    words: str = ""
    subcommands: str = ""


def _load(name: str) -> list[dict[str, Any]]:
    entries = tomllib.loads((Path(__file__).parent / "data" / f"{name}.toml").read_text("utf-8"))["tool"]
    return [{key: _frozen(value) for key, value in entry.items()} for entry in entries]


def _frozen(value: object) -> object:
    if isinstance(value, dict):
        return tuple(value.items())
    return tuple(value) if isinstance(value, list) else value


@functools.cache
def host_tools() -> dict[str, list[HostTool]]:
    found: dict[str, list[HostTool]] = {}
    for tool in (HostTool(**entry) for entry in _load("host")):
        for name in tool.names:
            found.setdefault(name, []).append(tool)
    return found


@functools.cache
def host_programs() -> frozenset[str]:
    return frozenset(name.split()[0] for name in host_tools())


@functools.cache
def allowed() -> dict[str, AllowedForm]:
    return {
        name: form for form in (AllowedForm(**entry) for entry in _load("allowed")) for name in form.names
    }


@functools.cache
def logins() -> dict[str, list[Login]]:
    found: dict[str, list[Login]] = {}
    for login in (Login(**entry) for entry in _load("logins")):
        for name in login.names:
            found.setdefault(name, []).append(login)
    return found


@functools.cache
def escapes() -> dict[str, Escape]:
    return {name: tool for tool in (Escape(**entry) for entry in _load("escapes")) for name in tool.names}
