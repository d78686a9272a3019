"""Loads the tables in `data/`. Each file's head explains its keys."""

import functools
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

_OPTION = re.compile(r"(--?[\w#.-]+)(|=|==|=-|=!|=w|\?|<)")


@dataclass(frozen=True)
class Reader:
    """A tool, or one subcommand, with the options under which it only reads."""

    names: tuple[str, ...]
    good: tuple[str, ...]
    bad: tuple[str, ...]
    options: str = ""
    operands: Literal["text", "names", "contents", "revisions"] = "text"
    at_most: int | None = None
    shape: str = ""
    needs: str = ""
    operands_need: str = ""
    script_unless: str | None = None
    language: str = ""
    recursive: bool | str = False
    follows_links: bool | str = False
    names_only: str = ""
    here_by_default: bool = False
    options_first: bool = False
    alone: bool = False
    login: bool = False
    steered_by: str = ""
    options_from: str = ""
    ignore_files: bool = False
    opens: str = ""

    @functools.cached_property
    def takes(self) -> dict[str, str]:
        """Each good option, with the mark that says what value it takes."""
        marks: dict[str, str] = {}
        for entry in self.options.split():
            if not (match := _OPTION.fullmatch(entry)):
                raise ValueError(f"{self.names[0]}: {entry!r} is not an option")
            name, mark = match.groups()
            whole = name.startswith("--") or self.language == "find"
            marks |= dict.fromkeys([name] if whole else ["-" + letter for letter in name[1:]], mark)
        return marks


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
    return [{k: tuple(v) if isinstance(v, list) else v for k, v in entry.items()} for entry in entries]


@functools.cache
def readers() -> dict[str, Reader]:
    tools = [Reader(**entry) for name in ("readers", "git", "remote_readers") for entry in _load(name)]
    return {name: tool for tool in tools for name in tool.names}


@functools.cache
def reader_programs() -> frozenset[str]:
    return frozenset(name.split()[0] for name in readers())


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
