"""Lists the simple commands in any text, however long or broken, in one pass.

The scanner never rejects its input and errs towards seeing a command. So it can show that something might
run, never that something will not: proofs rest on `tree`.
"""

import re
from dataclasses import dataclass, field

SUBSTITUTION = "$(…)"
"""Stands in a word for a command substitution."""

_CODE = re.compile(
    r"""(?P<blank>[ \t]+)|(?P<redirect>\d{0,4}(?:<<<|<<-?|&>>?|[<>]&|>[>|]|<>|[<>](?!\()))"""
    r"""|(?P<text>[^ \t\n'"\\`$;&|()<>]+)|(?P<end>\|\||&&|\|&?|[;&\n])|'(?P<single>[^']*)'?"""
    r"""|(?P<open>[$<>]\()|\$'(?P<ansi>(?>(?:[^'\\]|\\.)*))'?|(?P<quote>\$?")|\\(?P<escaped>.?)"""
    r"""|`(?P<backticks>(?>(?:[^`\\]|\\.)*))`?|(?P<bracket>[()])|(?P<dollar>\$)""",
    re.DOTALL,
)
_QUOTED = re.compile(
    r"""(?P<text>[^"\\`$]+)|(?P<quote>")|(?P<open>\$\()|\\(?P<escaped>[$`"\\\n])"""
    r"""|`(?P<backticks>(?>(?:[^`\\]|\\.)*))`?|(?P<dollar>[$\\])""",
    re.DOTALL,
)
_ANSI = re.compile(r"\\(?:x([0-9a-fA-F]{1,2})|u([0-9a-cA-C]?[0-9a-fA-F]{1,3})|([0-7]{1,3})|(.))", re.DOTALL)
_IN_BACKTICKS = re.compile(r"\\([`$\\])")
_KEYWORDS = frozenset({"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done"})
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=")


class TooIntricate(Exception):
    """Text inside text was nested so deeply that reading it all would not take linear time."""


class Budget:
    """How many characters may still be read, counting each time that nested text is read again."""

    def __init__(self, size: int) -> None:
        self._left = 3 * size + 100_000

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise TooIntricate


@dataclass(slots=True)
class Call:
    """A simple command, with quotes removed and variables left as written."""

    words: list[str] = field(default_factory=list)
    assignments: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """What its redirections name."""
    stdin: str = ""
    feeder: "Call | None" = None
    """The command before it in a pipeline."""
    written: list[str] = field(default_factory=list)
    """Those of `files` that it writes to."""

    @property
    def program(self) -> str:
        return self.words[0].rpartition("/")[2] if self.words else ""

    @property
    def prints(self) -> str:
        """What it plainly writes: the operands of `echo`, or its own input."""
        if self.program in ("echo", "printf"):
            return " ".join(word for word in self.words[1:] if word not in ("-e", "-n"))
        return self.stdin


@dataclass(slots=True)
class _Level:
    """The text itself, or one open substitution in it."""

    call: Call = field(default_factory=Call)
    word: list[str] | None = None
    word_has_quotes: bool = False
    in_quotes: bool = False
    redirect: str = ""
    brackets: int = 0
    arithmetic_from: int | None = None
    cases: int = 0


def scan(text: str, budget: Budget | None = None) -> list[Call]:
    """The commands in `text`, without repeats."""
    budget = budget or Budget(len(text))
    scanner = _Scanner(text)
    while scanner.pending:
        text, is_document = scanner.pending.pop()
        budget.spend(len(text))
        scanner.run(text, is_document)
    return scanner.calls


def _unescape(match: re.Match[str]) -> str:
    if match[4]:
        return {"n": "\n", "t": "\t", "r": "\r"}.get(match[4], match[4])
    return chr(int(match[3], 8) if match[3] else int(match[1] or match[2], 16))


class _Scanner:
    def __init__(self, text: str) -> None:
        self.pending = [(text, False)]
        """Texts still to read, each with whether it is the body of a here-document."""
        self.calls: list[Call] = []
        self.seen: set[tuple[str, ...]] = set()

    def run(self, text: str, is_document: bool) -> None:
        self.text, self.is_document, self.position = text, is_document, 0
        self.level = _Level(in_quotes=is_document)
        self.outer: list[_Level] = []
        self.documents: list[tuple[Call, str, str, bool]] = []
        while match := (_QUOTED if self.level.in_quotes else _CODE).match(text, self.position):
            self.position = match.end()
            kind = match.lastgroup or ""
            self._take(kind, match[kind])
        while self.outer:
            self._close()
        if not self.is_document:
            self._end_call()

    def _take(self, kind: str, token: str) -> None:
        level = self.level
        if kind == "blank":
            self._end_word()
        elif kind == "text" and token[0] == "#" and level.word is None and not level.in_quotes:
            self.position = self._line_end(self.position)
        elif kind in ("text", "dollar"):
            self._add(token)
        elif kind == "end":
            ended = self._end_call()
            if token in ("|", "|&"):
                level.call.feeder = ended
            elif token == "\n" and self.documents:
                self._read_documents()
        elif kind == "redirect":
            self._end_word()
            level.redirect = token.lstrip("0123456789") if level.arithmetic_from is None else ""
        elif kind == "open":
            self._add(SUBSTITUTION)
            self.outer.append(level)
            self.level = _Level()
        elif kind == "bracket":
            self._bracket(token)
        elif kind == "backticks":
            self._add(SUBSTITUTION)
            self.pending.append((_IN_BACKTICKS.sub(r"\1", token), False))
        elif kind == "quote":
            self._add("", quoted=True)
            level.in_quotes = not level.in_quotes or (self.is_document and not self.outer)
        elif kind == "ansi":
            self._add(_ANSI.sub(_unescape, token), quoted=True)
        elif (kind, token) != ("escaped", "\n"):
            self._add(token, quoted=True)

    def _add(self, text: str, *, quoted: bool = False) -> None:
        level = self.level
        if level.word is None:
            level.word, level.word_has_quotes = [text], quoted
        else:
            level.word.append(text)
            level.word_has_quotes |= quoted

    def _bracket(self, bracket: str) -> None:
        level = self.level
        self._end_call()
        if bracket == "(":
            if level.arithmetic_from is None and self.text.endswith("((", 0, self.position):
                level.arithmetic_from = level.brackets
            level.brackets += 1
        elif level.brackets:
            level.brackets -= 1
            if level.arithmetic_from == level.brackets:
                level.arithmetic_from = None
        elif self.outer and not level.cases:
            self._close()

    def _close(self) -> None:
        self._end_call()
        self.level = self.outer.pop()

    def _end_word(self) -> None:
        level = self.level
        if level.word is None:
            return
        word, call, redirect = "".join(level.word), level.call, level.redirect
        level.word, level.redirect = None, ""
        if redirect == "<<<":
            call.stdin = word
        elif redirect.startswith("<<"):
            self.documents.append((call, word, "\t" * (redirect == "<<-"), level.word_has_quotes))
        elif redirect:
            call.files.append(word)
            call.written += [word] * (">" in redirect)
        elif call.words:
            call.words.append(word)
            if word == "{" and len(call.words) <= 3 and call.words[0] in ("function", "time", "coproc"):
                call.words.clear()
        elif ASSIGNMENT.match(word):
            call.assignments.append(word)
        elif word == "esac":
            level.cases = max(level.cases - 1, 0)
        elif word not in _KEYWORDS:
            level.cases += word == "case"
            call.words.append(word)

    def _end_call(self) -> Call:
        self._end_word()
        level = self.level
        call, level.redirect = level.call, ""
        if call.words or call.assignments or call.files:
            level.call = Call()
            fed = self.documents or call.stdin or (call.feeder and call.feeder.prints)
            key = (*call.assignments, "\0", *call.words, "\0", *call.files, "\0", *call.written)
            if fed or key not in self.seen:
                self.seen.add(key)
                self.calls.append(call)
        return call

    def _line_end(self, start: int) -> int:
        end = self.text.find("\n", start)
        return len(self.text) if end < 0 else end

    def _read_documents(self) -> None:
        for call, delimiter, indent, is_literal in self.documents:
            start = end = self.position
            while end < len(self.text):
                self.position = self._line_end(end)
                line = self.text[end : self.position].lstrip(indent)
                if line == delimiter:
                    break
                if self.outer and line.startswith(delimiter + ")"):
                    self.position -= len(line) - len(delimiter)
                    break
                end = self.position + 1
            call.stdin = self.text[start:end]
            if not is_literal and ("$(" in call.stdin or "`" in call.stdin):
                self.pending.append((call.stdin, True))
        self.documents.clear()
