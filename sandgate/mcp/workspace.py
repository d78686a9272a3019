"""The tools for files, undo, rewind and reset."""

import base64
import codecs
import os
from typing import Annotated, Literal

from mcp.types import CallToolResult
from pydantic import BaseModel, Field

from sandgate.api import Result, Session
from sandgate.base.errors import SandgateError
from sandgate.base.text import printable
from sandgate.guest.files import LARGEST
from sandgate.mcp.calls import answer, in_thread
from sandgate.workspace.snapshot import in_git

_TEXT_BYTES = 50_000
_LARGEST_IMAGE = 3 << 20
_MOST_PATHS = 100
_IMAGES = {b"\x89PNG\r\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}

PathInside = Annotated[
    str, Field(min_length=1, description="In the sandbox; relative to the project folder.")
]
Encoding = Literal["utf-8", "base64"]


class Content(BaseModel):
    content: str
    encoding: Encoding
    size: int = Field(description="Of the whole file, in bytes.")
    next_offset: int | None = Field(default=None, description="Set if there is more: read on from here.")


class Written(BaseModel):
    size: int
    notes: list[str] = []
    undo_id: int | None = None


class Listed(BaseModel):
    path: str
    kind: Literal["file", "folder", "link", "other"]
    size: int


class Listing(BaseModel):
    entries: list[Listed]
    truncated: bool


class Reverted(BaseModel):
    id: int
    command: str
    paths: list[str] = Field(description="The first hundred of those that were put back.")
    undo_id: int | None = Field(description="Undo this one to have the changes again.")
    lost: list[str] = Field(default=[], description="What could not be put back, and why.")


class ListedTurn(BaseModel):
    id: int
    prompt: str = Field(description="Its first words.")
    agent: str
    paths: list[str] = Field(description="The first hundred files that it changed, apart from git's own.")
    rewound: bool


class TurnListing(BaseModel):
    turns: list[ListedTurn]


class RewoundTurns(BaseModel):
    turns: list[int]
    paths: list[str] = Field(description="The first hundred of those put back, git's own last.")
    undo_id: int | None = Field(description="Undo this one to have the changes again.")
    lost: list[str] = Field(default=[], description="What could not be put back, and why.")
    irreversible: list[str] = Field(default=[], description="What was done beyond the project, and stays.")


class Ended(BaseModel):
    reset: bool


class WorkspaceTools:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def read_file(
        self,
        path: PathInside,
        encoding: Annotated[
            Encoding | None, Field(description="Default: utf-8, unless it is binary.")
        ] = None,
        offset: Annotated[int, Field(ge=0, description="In bytes.")] = 0,
        length: Annotated[int | None, Field(ge=4, le=LARGEST, description="The most bytes to read.")] = None,
    ) -> Annotated[CallToolResult, Content]:
        """Read a file in the sandbox.

        Text comes 50,000 bytes at a time unless `length` says otherwise. Binary files come whole, as base64,
        up to 100 MiB.
        """
        first = length or (None if encoding == "base64" else _TEXT_BYTES)
        part = await in_thread(self._session.read_part, path, offset, first)
        data, more = part.data, offset + len(part.data) < part.size
        decoder = codecs.getincrementaldecoder("utf-8")("replace" if encoding else "strict")
        try:
            binary = encoding == "base64" or (encoding is None and b"\0" in data)
            text = None if binary else decoder.decode(data, final=not more)
        except UnicodeDecodeError:
            text = None
        if text is None and more and length is None:
            part = await in_thread(self._session.read_part, path, offset)
            data = part.data
        end = offset + len(data) - (0 if text is None else len(decoder.getstate()[0]))
        content = Content(
            content=base64.b64encode(data).decode() if text is None else text,
            encoding="base64" if text is None else "utf-8",
            size=part.size,
            next_offset=end if data and end < part.size else None,
        )
        shown = content.content
        if text is None:
            where = "in the structured result" if len(data) > _TEXT_BYTES else "follows"
            shown = f"[{len(data)} bytes; base64 {where}]\n{shown if len(data) <= _TEXT_BYTES else ''}"
        if content.next_offset is not None:
            shown += f"\n[{part.size - end} more bytes: read on with offset={end}]"
        whole = len(data) == part.size <= _LARGEST_IMAGE and text is None and encoding is None
        images = [(kind, data) for mark, kind in _IMAGES.items() if whole and data.startswith(mark)]
        return answer(content, shown, images=images)

    async def write_file(
        self,
        path: PathInside,
        content: str,
        encoding: Annotated[Encoding, Field(description="How `content` is written.")] = "utf-8",
    ) -> Annotated[CallToolResult, Written]:
        """Create or replace a file in the sandbox, with any missing folders. Up to 100 MiB."""
        result, size = await in_thread(self._write, path, content, encoding)
        written = Written(size=size, notes=list(result.notes), undo_id=result.undo_id)
        lines = [f"wrote {size} bytes", *(f"sandgate: {note}" for note in result.notes)]
        lines += [] if result.undo_id is None else [f"[undo id {result.undo_id}]"]
        return answer(written, "\n".join(lines))

    async def list_files(
        self,
        path: PathInside = ".",
        depth: Annotated[int, Field(ge=1, description="How many levels to list.")] = 1,
        limit: Annotated[int, Field(ge=1, le=100_000, description="The most entries.")] = 500,
    ) -> Annotated[CallToolResult, Listing]:
        """List a folder in the sandbox, the nearest entries first. Links and .git are not entered."""
        found = await in_thread(self._session.list_files, path, depth=depth, limit=limit + 1)
        entries = [Listed(path=_name(one.path), kind=one.kind, size=one.size) for one in found[:limit]]
        marks = {"folder": "/", "link": "@"}
        lines = [printable(one.path) + marks.get(one.kind, f"\t{one.size}") for one in entries]
        if truncated := len(found) > limit:
            lines.append("[there are more: raise limit, or list a folder below]")
        return answer(Listing(entries=entries, truncated=truncated), "\n".join(lines) or "[empty]")

    async def undo(
        self,
        id: Annotated[int | None, Field(description="An undo_id. Default: the last change.")] = None,
    ) -> Annotated[CallToolResult, Reverted]:
        """Take back what one sandboxed call did to the project folder.

        It refuses, and changes nothing, if one of those files has changed since. It can itself be undone.
        """
        done = await in_thread(self._session.undo, id)
        paths = list(map(_name, done.paths[:_MOST_PATHS]))
        lost = [f"{_name(path)}: {why}" for path, why in list(done.lost.items())[:_MOST_PATHS]]
        command = _name(done.command[:200])
        reverted = Reverted(id=done.id, command=command, paths=paths, undo_id=done.undo_id, lost=lost)
        lines = [f"undid {done.id}: {command}", *paths, *(f"not put back: {line}" for line in lost)]
        lines.append("[there was nothing to change]" if done.undo_id is None else f"[undo id {done.undo_id}]")
        return answer(reverted, "\n".join(map(printable, lines)), failed=bool(lost))

    async def list_turns(
        self, limit: Annotated[int, Field(ge=1, le=1000, description="How many of the last.")] = 20
    ) -> Annotated[CallToolResult, TurnListing]:
        """List the project's turns, oldest first. Each prompt of the user's begins one."""
        turns = [
            ListedTurn(
                id=one.id,
                prompt=_name(one.prompt),
                agent=one.agent,
                paths=[_name(path) for path in one.paths if not in_git(path)][:_MOST_PATHS],
                rewound=one.rewound,
            )
            for one in await in_thread(self._session.turns, limit)
        ]
        lines = [
            f"{one.id}: {one.prompt} [{'rewound' if one.rewound else ', '.join(one.paths[:5]) or 'no files'}]"
            for one in turns
        ]
        return answer(TurnListing(turns=turns), "\n".join(map(printable, lines)) or "[no turns]")

    async def rewind(
        self,
        turn: Annotated[int | None, Field(description="Default: the last that changed anything.")] = None,
        dry_run: Annotated[bool, Field(description="Only say what it would do.")] = False,
    ) -> Annotated[CallToolResult, RewoundTurns]:
        """Take back all that the agent did to the project from a turn on: edits, commands and commits.

        The user's own changes stay. It refuses, and changes nothing, if they cannot be told from the agent's.
        It can itself be undone.
        """
        done = await in_thread(self._session.rewind, turn, dry_run=dry_run)
        paths = list(map(_name, sorted(done.paths, key=in_git)[:_MOST_PATHS]))
        lost, stays = (
            [f"{_name(what[:200])}: {why}" for what, why in list(reasons.items())[:_MOST_PATHS]]
            for reasons in (done.lost, done.irreversible)
        )
        lines = [f"{'would rewind' if dry_run else 'rewound'} to before turn {done.turns[0]}"]
        lines += dict.fromkeys(".git" if in_git(path) else path for path in paths)
        lines += [*(f"not put back: {line}" for line in lost), *(f"stays: {line}" for line in stays)]
        lines.append("[nothing was changed]" if done.undo_id is None else f"[undo id {done.undo_id}]")
        result = RewoundTurns(
            turns=list(done.turns), paths=paths, undo_id=done.undo_id, lost=lost, irreversible=stays
        )
        return answer(result, "\n".join(map(printable, lines)), failed=bool(lost) and not dry_run)

    async def reset(self) -> Annotated[CallToolResult, Ended]:
        """End the sandbox: its processes, jobs, Python variables and /tmp. The project's files stay."""
        await in_thread(self._session.reset, refill_budget=False)
        return answer(Ended(reset=True), "The sandbox has ended. The next call starts a new one.")

    def _write(self, path: str, content: str, encoding: Encoding) -> tuple[Result, int]:
        try:
            data = (
                content.encode()
                if encoding == "utf-8"
                else base64.b64decode("".join(content.split()), validate=True)
            )
        except ValueError:
            raise SandgateError(f"content is not valid {encoding}, so nothing was written") from None
        return self._session.write_file(path, data), len(data)


def _name(text: str) -> str:
    """JSON cannot carry bytes that are not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")
