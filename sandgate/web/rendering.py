"""Fills the templates. Every value is escaped, and its control and direction characters are written out."""

import os
import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from sandgate.base.text import printable


def render(template: str, values: Mapping[str, object]) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)


def _as_text(value: object) -> object:
    return value if isinstance(value, Markup) else printable(str(value))


def _lines(text: str) -> Markup:
    return Markup("\n").join(printable(line.expandtabs(4)) for line in text.split("\n"))


def _sentence(message: str) -> Markup:
    """One of Sandgate's messages, whose commands stand between backticks."""
    text = re.sub(r"^[a-z]+(?= (?!at ))", lambda word: word[0].capitalize(), printable(message))
    parts = re.split(r"`([^`]+)`", text)
    return Markup().join(
        Markup("<code>%s</code>") % part if at % 2 else part for at, part in enumerate(parts)
    )


def _moment(seconds: float) -> str:
    then = datetime.fromtimestamp(seconds)
    return then.strftime("%H:%M:%S" if then.date() == datetime.now().date() else "%b %d %H:%M")


def _from_home(path: str | Path) -> str:
    return re.sub(f"^{re.escape(str(Path.home().resolve()))}(?=/)", "~", str(path))


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _link(page: str, /, **fields: object) -> str:
    return f"{page}?{urlencode({name: value for name, value in fields.items() if value not in (None, '')})}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sandgate.web"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["link"] = _link
_TEMPLATES.filters |= {
    "lines": _lines,
    "sentence": _sentence,
    "moment": _moment,
    "from_home": _from_home,
    "counted": _counted,
    # A name that is not UTF-8 has to come back from a form as it was.
    "hex": lambda name: os.fsencode(name).hex(),
}
