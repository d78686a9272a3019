"""The kinds of write to a forge, from `data/forge.toml`. Routing names them, and the gateway checks them.

A forge grant's name is `READ`, `ANY`, a kind's `does`, or for `gh api` one request or one mutation.
"""

import functools
import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sandgate.grants import ANY

READ = "read"
_REQUEST, _MUTATION = "send ", "run the mutation "


@dataclass(frozen=True)
class Write:
    does: str
    commands: Sequence[str]
    mutations: Sequence[str] = ()
    requests: Sequence[str] = ()


@dataclass(frozen=True)
class ForgeTable:
    reads: Sequence[str]
    secret_paths: Sequence[str]
    secret_fields: Sequence[str]
    writes: Sequence[Write]


@functools.cache
def table() -> ForgeTable:
    fields = tomllib.loads((Path(__file__).parent / "data/forge.toml").read_text("utf-8"))
    writes = [Write(**one) for one in fields.pop("write")]
    return ForgeTable(writes=writes, **fields)


def request(method: str, path: str) -> str:
    return f"{_REQUEST}{method} {path}"


def mutation(field: str) -> str:
    return _MUTATION + field


def is_read(method: str, path: str) -> bool:
    segments = path.lower().split("/")
    return method in ("GET", "HEAD") and not any(_fits(one, segments) for one in table().secret_paths)


def allows(names: Iterable[str], act: str) -> bool:
    """Whether grants of these names allow `act`, which is a `request` or a `mutation`."""
    acts = set(names)
    for write in table().writes:
        if write.does in acts:
            acts.update(map(mutation, write.mutations), (_REQUEST + one for one in write.requests))
    if ANY in acts or act in acts:
        return True
    if not act.startswith(_REQUEST):
        return False
    method, path = act.removeprefix(_REQUEST).split(" ", 1)
    start = request(method, "")
    return any(_fits(one[len(start) :], path.split("/")) for one in acts if one.startswith(start))


def _fits(pattern: str, segments: Sequence[str]) -> bool:
    """It follows every way of matching at once, so that no path takes long."""
    reached = {0}
    for part in pattern.split("/"):
        if part == "**":
            reached = set(range(min(reached, default=len(segments) + 1), len(segments) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(segments) and part in ("*", segments[at])}
    return len(segments) in reached


def graphql_acts(document: str) -> list[str]:
    """All in `document` that is more than a read, whichever operation is chosen. Raises ValueError."""
    import graphql
    from graphql.language import ast

    # Servers might differ from this parser on where such a character ends a comment.
    if re.search(r"[\0-\x08\x0b\x0c\x0e-\x1f\x85\u2028\u2029]|\r(?!\n)", document):
        raise ValueError("it holds a control character")
    try:
        definitions = graphql.parse(document, no_location=True, max_tokens=20_000).definitions
    except (graphql.GraphQLError, RecursionError):
        raise ValueError("it is not GraphQL, or is too large") from None
    fragments: dict[str, list[ast.SelectionNode]] = {}
    roots: list[ast.SelectionNode] = []
    for one in definitions:
        if isinstance(one, ast.FragmentDefinitionNode):
            fragments.setdefault(one.name.value, []).extend(one.selection_set.selections)
        elif not isinstance(one, ast.OperationDefinitionNode) or one.operation.value == "subscription":
            raise ValueError("it is neither a query nor a mutation")
        elif one.operation.value == "mutation":
            roots += one.selection_set.selections
    acts = [f"read {field}" for field in table().secret_fields if field in document]
    while roots:
        node = roots.pop()
        if isinstance(node, ast.FieldNode):
            acts += [] if node.name.value == "__typename" else [mutation(node.name.value)]
        elif isinstance(node, ast.InlineFragmentNode):
            roots += node.selection_set.selections
        elif isinstance(node, ast.FragmentSpreadNode):
            roots += fragments.pop(node.name.value, ())
    return sorted(set(acts))
