"""What every tool does: wait for the blocking API, and shape an answer."""

import base64
import functools
import math
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar

import anyio
import anyio.to_thread
from mcp.types import CallToolResult, ContentBlock, ImageContent, TextContent
from pydantic import BaseModel

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Outside the shared pool, which long commands would use up. Cancellation waits for it."""
    call = functools.partial(function, *args, **kwargs)
    return await anyio.to_thread.run_sync(call, limiter=anyio.CapacityLimiter(math.inf))


def answer(
    fields: BaseModel, text: str, *, failed: bool = False, images: Iterable[tuple[str, bytes]] = ()
) -> CallToolResult:
    """Some clients show the model the fields and others the text, so each stands alone."""
    content: list[ContentBlock] = [TextContent(text=text)]
    content += [ImageContent(data=base64.b64encode(data).decode(), mime_type=kind) for kind, data in images]
    structured = fields.model_dump(mode="json", exclude_defaults=True)
    return CallToolResult(content=content, structured_content=structured, is_error=failed)
