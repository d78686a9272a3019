"""Works out what a word expands to, the same in bash and zsh, or declines to."""

import glob
import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from sandgate.routing.files import Files
from sandgate.routing.model import Unproven
from sandgate.shell.nodes import Piece, Word

# Commands with control characters are never proven, so these are free to stand for what is not known.
ANY_TEXT = "\x00"
TOKEN = "\x01"
"""A number, a hash, or a name with at most one slash: never an option or a pattern. It may be empty."""
PIPE = "\x02"
"""The path that a process substitution gives."""

UNKNOWN_FOLDER = "/dev/null"
"""Where the shell is after a `cd` that could not be followed."""

_UNSPLIT = re.compile(r"[^ \t\n*?\[\\(\x00]+")
_SUM = re.compile(r"\$\(\([\d +*/%-]+\)\)")
_BRACKETS = re.compile(r"\[[!^]?[\w.-]+\]")
_EXPANDS_IN_ZSH = re.compile(r"[=:]~|(?:^|:)=+[^=]")
_SHOWN_VARIABLES = frozenset({"PATH", "SHELL", "LANG", "TERM", "USER", "LOGNAME"})
_OWN_NAME = re.compile(
    r"[a-z][a-z\d_]*|[A-Z]\d?|(?:[A-Z]+_)?(?:FILES?|SHA|BRANCH|COMMIT|NUM|NUMBER|COUNT|PATTERN)|"
    r"PR|DIR|REPO|OWNER|ID|RUN_ID|PR_ID|NAME|BASE|SRC|ROOT|TARGET|OUT|MSG|BODY|TITLE|TAG|REF"
)
_SHELLS_NAME = re.compile(
    r"(?:cd|f|mail|man|module_)?path|argv|(?:pipe)?status|psvar|watch|fignore|signals|hist\w*|prompt|options|"
    r"commands|(?:dis_)?(?:functions\w*|[gs]?aliases|builtins|reswords|patchars)|parameters|modules|dirstack|"
    r"(?:named|user|job)dirs|job(?:texts|states)|func\w+|usergroups|mapfile|term(?:cap|info)|widgets|keymaps|"
    r"auto_resume|\w+_(?:proxy|functions)|(?:zsh|zle|npm)_\w+|(?:GIT|GH|AWS|SSL|LD|BASH|ZSH|PIP|UV|NODE)_\w+"
)
HARMLESS_SETTING = re.compile(
    # In an encoding such as GBK, a backslash in a script can be half of a character.
    r"(?:LC_[A-Z]+|LANG)=(?:C|POSIX|\w+\.(?i:utf-?8))?|LANGUAGE=\w*|"
    r"TZ=[\w+-]*(?:/[\w+-]+)*|(?:GIT_|GH_)?PAGER=(?:cat)?|"
    r"(?:NO_COLOR|FORCE_COLOR|CLICOLOR|CLICOLOR_FORCE|CI|GIT_OPTIONAL_LOCKS|GIT_TERMINAL_PROMPT)=\w*|"
    r"AWS_(?:PROFILE|REGION|DEFAULT_REGION)=[\w-]*|"
    r"COLUMNS=[0-9]+"  # zsh evaluates it as arithmetic, in which a name can run a command.
)


def fits(shape: str, word: str) -> bool:
    """Whether `word` matches the regex `shape`, whatever its tokens turn out to be."""
    fillings = ("0", "0/0", "") if TOKEN in word else ("",)
    return len(word) < 2048 and all(re.fullmatch(shape, word.replace(TOKEN, f) or "0") for f in fillings)


class Match(str):
    """An argument whose position is not certain: one of a pattern's results, or one that may vanish."""


class Expected(str):
    """A path that starts with a folder which a command prints. If the command fails, that part is empty."""


class ShellState(NamedTuple):
    """What the shell carries from one command to the next."""

    cwd: str
    variables: tuple[tuple[str, str], ...] = ()

    def require_known_folder(self) -> None:
        if self.cwd == UNKNOWN_FOLDER:
            raise Unproven("the folder that it runs in is not known beforehand")

    def assign(self, name: str, value: str) -> "ShellState":
        return self._replace(variables=tuple((dict(self.variables) | {name: value}).items()))


def is_own_variable(name: str, env: Mapping[str, str]) -> bool:
    """Whether setting `name` means nothing to the shell or to the programs that it starts."""
    return bool(_OWN_NAME.fullmatch(name)) and not _SHELLS_NAME.fullmatch(name) and name not in env


def _is_shown(piece: Piece) -> bool:
    """Whether it is a value that may be printed, and that no sandbox chose: `$PATH`, or a sum of numbers."""
    return (
        piece.text in _SHOWN_VARIABLES
        if piece.kind == "variable"
        else piece.kind == "inert" and bool(_SUM.fullmatch(piece.text))
    )


def _expected(word: Word, values: list[str]) -> str:
    """A word that holds a printed folder is known only if, without the folder, it would name nothing."""
    rest = "".join(values[1:])
    if word.has_glob:
        raise Unproven(f"{word.source} would match other files if its command failed")
    if any(isinstance(value, Expected) for value in values[1:]):
        names_nothing = False
    elif rest:
        names_nothing = (
            rest[0] == "/" and rest.isprintable() and ".." not in rest and not os.path.lexists(rest)
        )
    else:
        names_nothing = any(piece.quoted for piece in word.pieces)
    return Expected(values[0] + rest) if names_nothing else Match(ANY_TEXT)


class Expander:
    def __init__(self, files: Files, substitute: Callable[[Piece, ShellState], str]) -> None:
        self._files, self._substitute, self._context = files, substitute, files.context

    def fields(self, word: Word, state: ShellState) -> list[str]:
        """The arguments that `word` becomes."""
        if word.has_braces:
            raise Unproven("it uses brace expansion")
        parts = self._parts(word, state)
        for piece, (value, _) in zip(word.pieces, parts, strict=True):
            if piece.kind != "text" and not (piece.quoted or _is_shown(piece) or _UNSPLIT.fullmatch(value)):
                raise Unproven("an unquoted expansion could become any arguments")
        text = "".join(value for value, _ in parts)
        if PIPE in text and text != PIPE:
            raise Unproven("a process substitution is joined to other text")
        if any(isinstance(value, Expected) for value, _ in parts):
            return [_expected(word, [value for value, _ in parts if value])]
        if word.has_glob:
            return self._glob(parts, text, state)
        if not text.strip(TOKEN) and not any(piece.quoted for piece in word.pieces):
            return [Match(text)]
        return [text]

    def whole(self, word: Word, state: ShellState) -> str:
        """The value of `word` where it is neither split nor matched, as in an assignment."""
        values = [value for value, _ in self._parts(word, state) if value]
        if len(values) == 1:
            return values[0]
        return ANY_TEXT if any(isinstance(value, Expected) for value in values) else "".join(values)

    def _parts(self, word: Word, state: ShellState) -> list[tuple[str, bool]]:
        """Each piece's value, and whether pattern characters count in it."""
        parts = [(self._value(p, state), p.kind == "text" and not p.quoted) for p in word.pieces]
        self._files.spend(1 + sum(len(value) for value, _ in parts) // 1024)
        bare = word.bare
        # zsh looks for `~` and `=` once the empty pieces are gone.
        closed = "".join(value if active else "_" * bool(value.strip(TOKEN)) for value, active in parts)
        if _EXPANDS_IN_ZSH.search(closed) or (closed.startswith("~") and not bare.startswith("~")):
            raise Unproven(f"shells expand {word.source} differently")
        if bare.startswith("~"):
            if bare != "~" and not bare.startswith("~/"):
                raise Unproven(f"{word.source} is another user's folder")
            parts[0] = (self._home() + parts[0][0][1:], True)
        return parts

    def _home(self) -> str:
        home = self._context.env.get("HOME", str(self._context.home))
        if glob.escape(home) != home:
            raise Unproven("the home folder's name holds pattern characters")
        return home

    def _value(self, piece: Piece, state: ShellState) -> str:
        if piece.kind == "text":
            return piece.text
        if piece.script is not None:
            return self._substitute(piece, state)
        if _is_shown(piece):
            return ANY_TEXT
        if piece.kind != "variable":
            raise Unproven("it uses an expansion that is not a plain variable")
        known = {"PWD": state.cwd, "HOME": self._home(), "?": TOKEN, **dict(state.variables)}
        if piece.text in known:
            return known[piece.text]
        raise Unproven(f"${piece.text} may differ inside the sandbox")

    def _glob(self, parts: list[tuple[str, bool]], text: str, state: ShellState) -> list[str]:
        if not text.isprintable() or len(text) > 1024:
            raise Unproven("its pattern is not known beforehand")
        pattern, exact = "", True
        for value, active in parts:
            if active:
                # A range depends on the locale, so take it to match any character.
                value, ranges = _BRACKETS.subn("?", value)
                exact &= not ranges
            if active and ("[" in value or "**" in pattern[-1:] + value):
                raise Unproven(f"shells match {text} differently")
            pattern += value if active else glob.escape(value)
        segments = [
            (plain, False) if segment == glob.escape(plain) else (segment, True)
            for segment, plain in zip(pattern.split("/"), text.split("/"), strict=True)
        ]
        matches = self._files.glob(segments, state.cwd)
        if not all(match.isprintable() for match in matches):
            raise Unproven("its pattern matches a name with control characters")
        if not matches or (len(matches) == 1 and exact and not matches[0].endswith(".")):
            return matches or [text]
        return [Match(match) for match in (matches if exact and "/." not in "/" + text else [*matches, text])]
