"""What runs on the host beside a sandbox, and acts before and after each of its commands."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import ClassVar

from sandgate.backends.base import RemoteEvents
from sandgate.base import debug
from sandgate.base.errors import SandgateError
from sandgate.sessions.command import Command


class Middleware:
    """One is made for each sandbox, once that has started. Commands pass through it concurrently."""

    after_step: ClassVar[str]
    """What it does after a command, to follow "could not" in a note."""
    essential: ClassVar[bool] = False
    """Nobody may rely on a command whose after-step failed, so its status becomes 125."""
    knows_writers: ClassVar[bool] = False
    """It learns from the kernel which command wrote what, which `doctor` reports."""
    follows_writes: ClassVar[bool] = False
    """It is only about what a command writes, so a read-only command goes past it."""

    def around(self, command: Command) -> contextlib.AbstractContextManager[None]:
        """Entered before the command starts, which an error prevents; left once `outcome` is set."""
        raise NotImplementedError

    def close(self) -> None:
        """The sandbox has ended. Commands that it took with it may still have to leave `around`."""

    def ports(self) -> list[int]:
        """The sandbox's ports that it shows on the host's loopback."""
        return []

    def limits(self) -> dict[str, str]:
        """The caps that it keeps, each with its method, for `doctor`."""
        return {}


class RemoteMiddleware(Middleware, RemoteEvents):
    """A remote sandbox also calls its middleware back."""


@contextlib.contextmanager
def around(chain: Sequence[Middleware], command: Command) -> Iterator[None]:
    """Enter each, outermost first."""
    with contextlib.ExitStack() as stack:
        for one in chain:
            if not (one.follows_writes and command.start.read_only):
                stack.enter_context(_step(one, command))
        yield


@contextlib.contextmanager
def _step(one: Middleware, command: Command) -> Iterator[None]:
    """A command that has ended keeps its status: told that it failed, an agent would run it again."""
    ended = False
    try:
        with debug.timed(one, one.around(command)):
            yield
            ended = True
    except Exception as error:
        if not ended:
            raise
        logging.exception("cannot %s", one.after_step)
        cause = str(error) if isinstance(error, SandgateError | OSError) else f"internal error {error!r}"
        fix = "" if isinstance(error, SandgateError) else ". Run `sandgate doctor`"
        message = f"the command has ended, but Sandgate could not {one.after_step}: {cause}{fix}"
        if one.essential:
            raise SandgateError(message) from error
        command.notes.append(message)
