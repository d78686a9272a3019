"""The shape of a parsed command. Lists and pipelines are flat: members, each with the operator after it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

PieceKind = Literal["text", "variable", "output", "process", "inert", "opaque"]


class Piece(NamedTuple):
    """Part of a word.

    `output` is `$(…)` and `process` is `<(…)`. `inert` is any other expansion that cannot run a command, and
    `opaque` is one that might.
    """

    kind: PieceKind
    text: str
    """The characters themselves, a variable's name, or else the source."""
    quoted: bool
    script: "Script | None" = None


class Word(NamedTuple):
    source: str
    pieces: tuple[Piece, ...]

    @property
    def text(self) -> str | None:
        """The word without its quotes, if it holds no `$` expansion or substitution."""
        if any(piece.kind != "text" for piece in self.pieces):
            return None
        return "".join(piece.text for piece in self.pieces)

    @property
    def bare(self) -> str:
        """The characters that the shell may treat as patterns, with `_` for each other piece."""
        return "".join(p.text if p.kind == "text" and not p.quoted else "_" for p in self.pieces)

    @property
    def has_glob(self) -> bool:
        bare = self.bare
        return "*" in bare or "?" in bare or "]" in bare.partition("[")[2]

    @property
    def has_braces(self) -> bool:
        """Whether it may be a brace expansion, or hold a brace that zsh reads as the end of a group."""
        bare = self.bare
        if "{" not in bare and "}" not in bare:
            return False
        first, *groups = bare.split("{")
        inside = (group.partition("}") for group in groups)
        return "}" in first or any(not b or "," in a or ".." in a or "}" in c for a, b, c in inside)

    @property
    def literal(self) -> str | None:
        """The one value that the word has in any shell and folder, if there is one."""
        expands = self.has_glob or self.has_braces or self.bare.startswith("~")
        return None if expands else self.text


@dataclass(slots=True)
class Redirect:
    descriptor: str
    operator: str
    word: Word
    """The target, or a here-document's body."""
    start: int
    end: int


@dataclass(slots=True)
class Member:
    """A simple or compound command."""

    kind: str
    """`simple`, `subshell`, `group`, `if`, `for`, `while`, or `other` for one that was not looked into."""
    start: int
    end: int = 0
    assignments: list[tuple[str, Word]] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    """For a `for` loop: its variable, then its values."""
    redirects: list[Redirect] = field(default_factory=list)
    bodies: "list[Script]" = field(default_factory=list)
    documents: list[tuple[int, int]] = field(default_factory=list)
    """Where its here-documents' bodies are, with their last lines. They may lie past `end`."""
    negated: bool = False
    operator: str = ""

    def all_words(self) -> Iterator[Word]:
        yield from (word for _, word in self.assignments)
        yield from self.words
        yield from (redirect.word for redirect in self.redirects)

    def walk(self) -> "Iterator[Member]":
        """Itself and every member within it, substitutions included."""
        yield self
        scripts = [piece.script for word in self.all_words() for piece in word.pieces if piece.script]
        for script in self.bodies + scripts:
            for member in script:
                yield from member.walk()

    def source(self, text: str) -> str:
        """The member as a command of its own."""
        later = "".join(text[start:end] for start, end in self.documents if start >= self.end)
        return text[self.start : self.end] + ("\n" + later if later else "")


Script = list[Member]


def pipelines(script: Script) -> Iterator[Script]:
    start = 0
    for at, member in enumerate(script, 1):
        if member.operator not in ("|", "|&"):
            yield script[start:at]
            start = at
