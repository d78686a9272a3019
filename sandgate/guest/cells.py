"""Runs the kernel's pieces of code in one namespace, as an interactive Python would."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import linecache
import os
import select
import selectors
import signal
import sys
import traceback
import types
from typing import TYPE_CHECKING, Any, Callable  # noqa: UP035

if TYPE_CHECKING:
    import asyncio

_OURS = os.path.dirname(__file__) + os.sep


class Cells:
    def __init__(self, given: dict[str, object]) -> None:
        # A real `__main__`, so that pickle and multiprocessing find what the code defines.
        self._main = sys.modules["__main__"] = types.ModuleType("__main__")
        vars(self._main)["__builtins__"] = builtins
        vars(builtins).update(given)
        self._count = 0
        self._running = self._interrupted = False
        self._loop: asyncio.AbstractEventLoop | None = None
        self._selector = selectors.DefaultSelector()

    def expect_interrupts(self) -> None:
        """Call it before each piece: an earlier one may have replaced the handler."""
        self._interrupted = False
        signal.signal(signal.SIGINT, self._on_interrupt)

    def run(self, code: str) -> int:
        """Run `code` and show the value of its last expression. Returns an exit status."""
        self._count += 1
        name = f"<code-{self._count}>"
        lines = code.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        linecache.cache[name] = (len(code), None, [line + "\n" for line in lines], name)
        return self.guarded(lambda: self._evaluate(code, name))

    def guarded(self, action: Callable[[], int | None]) -> int:
        """Run `action`, which a signal may interrupt, and turn its end into a status as Python does."""
        try:
            try:
                self._running = True
                if self._interrupted:
                    self._interrupted = False
                    raise KeyboardInterrupt
                return action() or 0
            finally:
                self._running = False
        except SystemExit as leaving:
            if leaving.code is None or isinstance(leaving.code, int):
                return (leaving.code or 0) & 255
            with contextlib.suppress(Exception):
                print(leaving.code, file=sys.stderr)
            return 1
        except BaseException as error:
            with contextlib.suppress(Exception):
                traceback.print_exception(type(error), error, _users_frames(error))
            return 130 if isinstance(error, KeyboardInterrupt) else 1

    def has_tasks(self) -> bool:
        """Whether the event loop has a task, or a server that listens."""
        if self._loop is None or self._loop.is_closed():
            return False
        import asyncio

        return bool(asyncio.all_tasks(self._loop)) or len(self._selector.get_map()) > 1

    def wait(self, fd: int, seconds: float) -> None:
        """Let tasks go on until `fd` is readable, for at most `seconds`."""
        loop = self._loop
        if loop is None or loop.is_closed():
            select.select([fd], [], [], seconds)
            return
        loop.add_reader(fd, loop.stop)
        timer = loop.call_later(seconds, loop.stop)
        try:
            loop.run_forever()
        finally:
            timer.cancel()
            loop.remove_reader(fd)

    def _on_interrupt(self, *_: object) -> None:
        if self._running:
            raise KeyboardInterrupt
        self._interrupted = True

    def _evaluate(self, code: str, name: str) -> None:
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree: Any = compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        steps = [compile(tree, name, "exec", flags, dont_inherit=True)]
        if last is not None:
            steps.append(compile(ast.Expression(last.value), name, "eval", flags, dont_inherit=True))
        for step in steps:
            value = eval(step, vars(self._main))
            if step.co_flags & inspect.CO_COROUTINE:
                value = self._await(value)
        if not code.rstrip().endswith(";"):
            sys.displayhook(value)

    def _await(self, coroutine: Any) -> Any:
        import asyncio

        if self._loop is None or self._loop.is_closed():
            self._selector = selectors.DefaultSelector()
            self._loop = asyncio.SelectorEventLoop(self._selector)
        asyncio.set_event_loop(self._loop)
        task = self._loop.create_task(coroutine)
        try:
            return self._loop.run_until_complete(task)
        finally:
            if task.cancel():  # It was interrupted while it waited, and must not go on behind later calls.
                with contextlib.suppress(asyncio.CancelledError):
                    self._loop.run_until_complete(task)


def _users_frames(error: BaseException) -> types.TracebackType | None:
    """The traceback from the first line of the user's code, less the kernel's own frames."""
    entries: list[types.TracebackType] = []
    entry = error.__traceback__
    while entry is not None:
        path = entry.tb_frame.f_code.co_filename
        if (entries or path.startswith("<code-")) and not path.startswith(_OURS):
            entries.append(entry)
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = types.TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
    return entry
