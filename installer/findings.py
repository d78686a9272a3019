"""What one of `sandgate doctor`'s checks is given, and what it reports."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sandgate.base.folders import Folders
from sandgate.config import Config
from sandgate.installer.trial import Trial


@dataclass(frozen=True)
class CheckContext:
    folders: Folders
    env: Mapping[str, str]
    workspace: Path | None
    """The one that the user is in."""
    config: Config
    trial: Trial


@dataclass(frozen=True)
class Finding:
    state: Literal["ok", "warning", "failed"]
    detail: str
    fix: str = ""


def ok(detail: str) -> Finding:
    return Finding("ok", detail)


def warning(detail: str, fix: str) -> Finding:
    return Finding("warning", detail, fix)


def failed(detail: str, fix: str) -> Finding:
    return Finding("failed", detail, fix)


def from_message(message: object) -> Finding:
    """A failure from one of Sandgate's errors, which end with their fix."""
    detail, _, fix = str(message).rpartition(". ")
    if not detail or fix.startswith("Run `sandgate doctor`"):
        return failed(detail or fix, "Run `sandgate install` again; if it stays, see docs/troubleshooting.md")
    return failed(detail, fix)
