"""Parses a command with tree-sitter-bash, checking each token against the lexer."""

import re
import time
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from sandgate.shell.lexer import WORD_ENDS, Lexer, Unreadable
from sandgate.shell.nodes import Member, Script

_BASH = Language(tree_sitter_bash.language())
_MOST_NODES = 20_000
_DEEPEST = 24
_ALWAYS_QUICK = 300
_CHUNK = 1024
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")

_TRANSPARENT = frozenset(
    {"list", "pipeline", "redirected_statement", "negated_command", "heredoc_redirect"}
    | {"do_group", "elif_clause", "else_clause"}
)
_SIMPLE = frozenset(
    {"command", "variable_assignment", "variable_assignments", "declaration_command", "unset_command"}
    | {"test_command", "file_redirect"}
)
_COMPOUND = {
    "subshell": "subshell",
    "compound_statement": "group",
    "if_statement": "if",
    "for_statement": "for",
    "while_statement": "while",
}
_OTHER = frozenset({"case_statement", "function_definition", "c_style_for_statement"})
_OPERATORS = frozenset({"&&", "||", "|", "|&", ";", "&"})
_OPENERS = frozenset({"(", "{", "if", "then", "elif", "else", "while", "until", "do"})
_CLOSERS = frozenset({")", "}", "fi", "done"})
_LEFT_TO_LEXER = frozenset({"comment", "heredoc_body", "heredoc_end"})
_TOKEN = re.compile(r"&&|\|\||\|&|;;|;&|&>|[;&|)]|\(\(?|[^ \t\n;&|()<>]+")


class Parsed(NamedTuple):
    script: Script
    unusual: bool
    """It has backticks, continued lines or control characters, so it is never granted the host."""
    continued: list[tuple[int, int]]
    """The blanks between words that continue a line."""


def parse(text: str) -> Parsed | None:
    """None if `text` is invalid, ambiguous, or too large to parse in linear time."""
    try:
        reader = _TreeReader(text)
        script, lexer = reader.read(), reader.lexer
        return Parsed(
            script, bool(lexer.has_backticks or lexer.continued or _CONTROL.search(text)), lexer.continued
        )
    except Unreadable:
        return None


def _syntax_tree(text: str) -> Node:
    data = text.encode("ascii", "replace")  # One byte for each character, so that offsets agree.
    if len(data) <= _ALWAYS_QUICK:
        root = Parser(_BASH).parse(data).root_node
    else:
        # Error recovery is quadratic on some inputs, such as a long run of `a|`.
        deadline = time.thread_time() + 0.05 + len(data) / 4e6

        def late(*_: object) -> bool:
            return time.thread_time() > deadline

        def chunk(offset: int, _: object) -> bytes:
            return b"" if late() else data[offset : offset + _CHUNK]

        try:
            root = Parser(_BASH).parse(chunk, progress_callback=late).root_node
        except ValueError:
            raise Unreadable from None
        if late():
            raise Unreadable
    if root.has_error or root.descendant_count > _MOST_NODES:
        raise Unreadable
    return root


class _TreeReader:
    def __init__(self, text: str) -> None:
        self.root = _syntax_tree(text)
        self.lexer = Lexer(text, self._nested, lambda inner: _TreeReader(inner).read())
        self.depth = 0

    def read(self) -> Script:
        script: Script = []
        self._statements(self.root.children, [script])
        self.lexer.skip_lines()
        if self.lexer.peek() or self.lexer.pending:
            raise Unreadable
        return script

    def _statements(self, nodes: list[Node], bodies: list[Script]) -> None:
        """Add to the last of `bodies`. Each keyword that opens a body starts another."""
        self.depth += 1
        if self.depth > _DEEPEST:
            raise Unreadable
        lexer, negated, pending = self.lexer, False, nodes[::-1]
        while pending:
            node = pending.pop()
            kind = node.type
            if kind in _LEFT_TO_LEXER or node.end_byte <= lexer.position:
                continue
            if kind in _TRANSPARENT:
                pending += node.children[::-1]
                continue
            new_line = lexer.skip_lines()
            last = bodies[-1][-1] if bodies and bodies[-1] else None
            if new_line and last and not last.operator:
                last.operator = "\n"
            if node.start_byte != lexer.position:
                raise Unreadable
            if node.is_named:
                if not bodies or (last and not last.operator):
                    raise Unreadable
                bodies[-1].append(self._member(node, negated))
                negated = False
                continue
            self._token(kind)
            if kind in _OPERATORS and last and not last.operator:
                last.operator = kind
            elif kind == "!":
                negated = True
            elif kind in _OPENERS:
                bodies.append([])
            elif kind not in _CLOSERS:
                raise Unreadable
        self.depth -= 1

    def _token(self, expected: str) -> None:
        match = _TOKEN.match(self.lexer.text, self.lexer.position)
        if not match or match[0] != expected:
            raise Unreadable
        self.lexer.position = match.end()
        if expected[-1] not in ";&|()" and self.lexer.peek() not in WORD_ENDS:
            raise Unreadable

    def _member(self, node: Node, negated: bool) -> Member:
        lexer, kind = self.lexer, node.type
        member = Member(_COMPOUND.get(kind, "simple"), lexer.position, negated=negated)
        body_is_due = bool(lexer.pending)
        if kind in _OTHER or lexer.peek(2) == "((" or (lexer.peek(2) == "[[" and _has_operators(node)):
            member.kind, lexer.position = "other", node.end_byte
        elif kind == "for_statement":
            self._loop_header(member)
            self._statements(node.children[-1:], member.bodies)
        elif kind in _COMPOUND:
            self._statements(node.children, member.bodies)
        elif kind not in _SIMPLE:
            raise Unreadable
        # A body that starts after the line on which the compound ends could not be moved with it.
        if member.kind != "simple" and any(owner.start > member.start for owner, _ in lexer.pending):
            raise Unreadable
        # Nor could the compound be moved without an earlier member's body that lies within it.
        if body_is_due and "\n" in lexer.text[member.start : lexer.position]:
            raise Unreadable
        lexer.fill(member)
        if lexer.position < node.end_byte:
            raise Unreadable
        return member

    def _loop_header(self, member: Member) -> None:
        lexer = self.lexer
        self._token("for")
        lexer.skip_blanks()
        member.words.append(lexer.word())
        lexer.skip_blanks()
        self._token("in")
        lexer.skip_blanks()
        while lexer.peek() not in (";", "\n"):
            member.words.append(lexer.word())
            lexer.skip_blanks()
        if lexer.peek() == ";":
            self._token(";")

    def _nested(self) -> Script | None:
        lexer = self.lexer
        opening = self.root.descendant_for_byte_range(lexer.position, lexer.position + 2)
        node = opening.parent if opening and opening.end_byte >= lexer.position + 2 else None
        if opening is None or node is None:
            raise Unreadable
        if opening.type in ("${", "$(("):
            lexer.position = node.end_byte
            return None
        if opening.type != lexer.peek(2) or lexer.peek(3) == "$((":
            raise Unreadable
        script: Script = []
        lexer.position += 2
        self._statements(node.children[1:], [script])
        if lexer.position != node.end_byte:
            raise Unreadable
        return script


def _has_operators(test: Node) -> bool:
    """Whether a `[[ … ]]` is more than one comparison of plain words."""
    inner = test.children[1]
    return any(child.type in ("&&", "||", "<", ">", "=~", "(") for child in inner.children)
