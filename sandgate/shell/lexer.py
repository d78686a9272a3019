"""Reads words, redirections and here-documents exactly.

tree-sitter-bash supplies the grammar, but it misplaces word boundaries and overlooks expansions without
reporting an error. So every character is read here too, and a command on which the two differ is unreadable.
"""

import re
from collections.abc import Callable

from sandgate.shell.nodes import Member, Piece, Redirect, Script, Word

# Groups are atomic, never possessive: before 3.11.5, Python keeps what a failed possessive repeat consumed.
_BLANKS = re.compile(r"(?>(?:[ \t]|\\\n)*)(?:#[^\n]*)?")
_REDIRECT = re.compile(r"(\d?)(<<<|<<-|<<|>&|<&|>>|>\||<>|[<>](?!\())|()(&>>?)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=", re.ASCII)
# To zsh, a subscript, a modifier or a letter beyond ASCII after a name is part of the expansion.
_EXPANSION = (
    r"|\$(?P<variable>[A-Za-z_]\w*+(?!\[|:[A-Za-z&]|[^\0-\x7f])|[?](?![\[:]))"
    r"|\$\{(?P<braced>[A-Za-z_]\w*)\}"
    r"|(?P<inert>\$(?:[A-Za-z_]\w*+|[\d?!$@*-]|#(?!\w))(?!\[)|\$\(\([\d +*/%-]+\)\)"
    r"|\$\{#?\w+(?:(?::?[-+]|##?|%%?)[\w./*:@ -]*)?\})"
    r"|(?P<nested>\$[({])|`(?P<backticks>[^`\\]*)`"
)
_UNQUOTED = re.compile(
    r"""(?P<text>[^ \t\n'"\\`$;&|()<>]+)|'(?P<quoted>[^']*)'|\\(?P<escaped>[^\n])|(?P<quote>")"""
    r"""|(?P<process>[<>]\()|(?P<ansi>\$'(?>(?:[^'\\]|\\[^c])*)')|(?P<dollar>\$(?=[ \t\n]|\Z))"""
    + _EXPANSION,
    re.ASCII,
)
_QUOTED = re.compile(
    r"""(?P<quoted>[^"\\`$]+|\\(?![$`"\\\n]))|\\(?P<escaped>[$`"\\])|(?P<quote>")"""
    r"""|(?P<dollar>\$(?=[ "|)/,.]|\\[^\n]))""" + _EXPANSION,
    re.ASCII,
)
_SIMPLE_ANSI = re.compile(r"\$'(?>(?:[^'\\]|\\[nt])*)'")
_DELIMITER = re.compile(r"""([\w.-]+)|'([\w. -]+)'|"([\w. -]+)"|\\([\w.-]+)""", re.ASCII)
_MAY_RUN = re.compile(r"`|\$(?![A-Za-z_]\w*+(?!\[)|\{\w+\}|[\s\d?])")
WORD_ENDS = ("", " ", "\t", "\n", ";", "&", "|", ")", "<", ">")


class Unreadable(Exception):
    """The text is not valid, or not certain to mean the same to every shell."""


class Lexer:
    def __init__(self, text: str, nested: Callable[[], Script | None], parse: Callable[[str], Script]):
        """`nested` reads the bracketed expansion at the current position, and `parse` a text in backticks."""
        self.text, self._nested, self._parse = text, nested, parse
        self.position = 0
        self.has_backticks = False
        self.continued: list[tuple[int, int]] = []
        """The blanks that hold a backslash and a newline."""
        self.pending: list[tuple[Member, Redirect]] = []

    def peek(self, length: int = 1) -> str:
        return self.text[self.position : self.position + length]

    def skip_blanks(self) -> None:
        if match := _BLANKS.match(self.text, self.position):
            if "\n" in match[0]:
                self.continued.append(match.span())
            self.position = match.end()

    def skip_lines(self) -> bool:
        """Move to the next token, and say whether a line ended on the way."""
        self.skip_blanks()
        ended = self.peek() == "\n"
        while self.peek() == "\n":
            self.position += 1
            for member, redirect in self.pending:
                self._document(member, redirect)
            self.pending.clear()
            self.skip_blanks()
        return ended

    def fill(self, member: Member) -> None:
        """Read words and redirections into `member`, up to the operator that ends it."""
        while True:
            member.end = self.position
            self.skip_blanks()
            if match := _REDIRECT.match(self.text, self.position):
                self.position = match.end()
                self.skip_blanks()
                word, operator = self.word(), match[2] or match[4]
                member.redirects.append(
                    Redirect(match[1] or "", operator, word, match.start(), self.position)
                )
                if match[2] in ("<<", "<<-"):
                    self.pending.append((member, member.redirects[-1]))
            elif member.kind != "simple" or self.peek() in ("", "\n", ";", "&", "|", ")"):
                return
            elif not member.words and (match := _ASSIGNMENT.match(self.text, self.position)):
                self.position = match.end()
                member.assignments.append((match[1], self.word(may_be_empty=True)))
            else:
                member.words.append(self.word())

    def word(self, *, may_be_empty: bool = False) -> Word:
        start, in_quotes = self.position, False
        pieces: list[Piece] = []
        while match := (_QUOTED if in_quotes else _UNQUOTED).match(self.text, self.position):
            kind = match.lastgroup or ""
            if kind in ("nested", "process"):
                pieces.append(self._bracketed(kind, in_quotes))
                continue
            self.position = match.end()
            if kind == "quote":
                in_quotes = not in_quotes
                pieces.append(Piece("text", "", True))
            else:
                pieces.append(self._piece(kind, match[kind], in_quotes))
        source, following = self.text[start : self.position], self.peek()
        # `{name}>file` assigns to a variable, and shells differ on `12>file`.
        names_descriptor = following in ("<", ">") and (source.endswith("}") or source.isdigit())
        if in_quotes or following not in WORD_ENDS or names_descriptor or not (pieces or may_be_empty):
            raise Unreadable
        return Word(source, tuple(pieces))

    def _piece(self, kind: str, token: str, in_quotes: bool) -> Piece:
        if kind in ("variable", "braced"):
            return Piece("variable", token, in_quotes)
        if kind == "backticks":
            self.has_backticks = True
            return Piece("output", token, in_quotes, self._parse(token))
        if kind == "ansi" and _SIMPLE_ANSI.fullmatch(token):
            return Piece("text", token[2:-1].replace("\\n", "\n").replace("\\t", "\t"), True)
        if kind in ("inert", "ansi"):
            return Piece("inert", token, in_quotes)
        return Piece("text", token, kind != "text")

    def _bracketed(self, kind: str, in_quotes: bool) -> Piece:
        start, outer, self.pending = self.position, self.pending, []
        script = self._nested()
        source = self.text[start : self.position]
        if self.pending or (outer and "\n" in source):
            raise Unreadable
        self.pending = outer
        if script is None:
            return Piece("opaque", source, in_quotes)
        return Piece("process" if kind == "process" else "output", source, in_quotes, script)

    def _document(self, member: Member, redirect: Redirect) -> None:
        if not (match := _DELIMITER.fullmatch(redirect.word.source)):
            raise Unreadable
        start, indent = self.position, r"\t*+" * (redirect.operator == "<<-")
        # In a substitution, bash may also end the body at a line that starts with the delimiter.
        last = rf"^{indent}{re.escape(redirect.word.text or '')}(?:(\n|\Z)|[^\n)]*+\))"
        if not (end := re.compile(last, re.MULTILINE).search(self.text, start)) or end[1] is None:
            raise Unreadable
        body, self.position = self.text[start : end.start()], end.end()
        piece = Piece("text", body, True)
        if match[1] and "\\\n" in body:
            raise Unreadable
        if match[1] and ("$" in body or "`" in body or "\\" in body):
            piece = Piece("opaque" if _MAY_RUN.search(body) else "inert", body, True)
        redirect.word = Word(body, (piece,))
        member.documents.append((start, self.position))
