"""The strict allowlist: only the listed programs may appear anywhere in a command."""

from collections.abc import Collection, Sequence

from sandgate.errors import Refused
from sandgate.shell.scan import Budget, Call, TooIntricate
from sandgate.shell.wrappers import SHELLS, layers, unfold


def check(
    programs: Collection[str], *, shell: str | None, argv: Sequence[str] | None, allow_code: bool
) -> None:
    """Raise Refused unless the shell text or the argument list runs nothing but `programs`."""
    try:
        calls = layers(shell) if shell is not None else unfold([Call(list(argv or ()))], Budget(0))
    except TooIntricate:
        calls = []
    allowed = set(programs) if allow_code else set(programs) - SHELLS
    if not calls or not all(call.words and call.words[0] in allowed for call in calls):
        raise Refused("refused by the allowlist: only the listed programs may run, by their bare names")
