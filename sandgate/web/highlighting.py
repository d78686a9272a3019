"""Colours a diff's lines by their language.

The text is hostile, and a lexer's patterns can take long over it. So only common languages are known, each
line is lexed alone and only if it is short, and a page has a budget of time. Beyond that, lines stay plain.
"""

import functools
import time
from pathlib import PurePosixPath

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token

_LONGEST = 240
_SECONDS = 0.25
_SUFFIXES = {
    "bash": "sh bash zsh", "c": "c h", "cpp": "cc cpp hpp", "csharp": "cs", "css": "css", "go": "go",
    "html": "html", "java": "java", "javascript": "js mjs cjs jsx", "json": "json", "kotlin": "kt",
    "python": "py pyi", "ruby": "rb", "rust": "rs", "sql": "sql", "swift": "swift", "toml": "toml",
    "typescript": "ts tsx", "yaml": "yml yaml",
}  # fmt: skip
_LANGUAGES = {f".{suffix}": name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_CLASSES = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Literal.String: "string",
    Token.Literal.Number: "number",
    Token.Name.Function: "name",
    Token.Name.Class: "name",
    Token.Name.Tag: "name",
}


class Highlighter:
    """For one page."""

    def __init__(self) -> None:
        self._left = _SECONDS

    def line(self, path: str, text: str) -> Markup:
        if self._left <= 0 or len(text) > _LONGEST or not (lexer := _lexer(path)):
            return escape(text)
        started, parts, plain = time.perf_counter(), [], ""
        for kind, value in lexer.get_tokens(f"{text}\n"):
            plain += (value := value.replace("\n", ""))
            name = _CLASSES.get(kind) or _CLASSES.get(kind.parent or kind)
            parts.append(f'<span class="{name}">{escape(value)}</span>' if name else escape(value))
        self._left -= time.perf_counter() - started
        return Markup("".join(parts)) if plain == text else escape(text)


@functools.lru_cache(maxsize=64)
def _lexer(path: str) -> Lexer | None:
    name = _LANGUAGES.get(PurePosixPath(path).suffix)
    return get_lexer_by_name(name) if name else None
