"""One request as a view sees it, and the page that the view makes of it."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders


class FieldError(SandgateError):
    """It is shown beside that field."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class Visit:
    folders: Folders
    fields: Mapping[str, str]
    """Those of the query and the form."""
    posted: bool = False
    polling: bool = False
    """The page is refreshing itself. That must be cheap, and never starts the daemon."""

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def number(self, name: str) -> int | None:
        if (text := self.text(name)) and not re.fullmatch(r"[0-9]{1,15}", text):
            raise SandgateError(f"{name} must be a number, not {text!r}")
        return int(text) if text else None


@dataclass(frozen=True)
class Page:
    template: str
    values: dict[str, Any] = field(default_factory=dict)


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """An error in the block is about this field."""
    try:
        yield
    except (SandgateError, ValueError) as error:
        raise FieldError(name, str(error)) from None
