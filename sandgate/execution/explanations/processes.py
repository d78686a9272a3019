"""The host's processes and ports, which a command looked for and could not see."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from sandgate.backends.local.sandbox import LocalSandbox
from sandgate.execution.explanations.evidence import Evidence
from sandgate.network import tables
from sandgate.shell.scan import Call

_BY_NAME = ("pgrep", "pkill", "pidof", "killall")
_FILTERS = ("grep", "egrep", "rg")
_OURS = re.compile(r"sandbox_exec|\bsandgate\.\w")
"""Sandgate's own processes, and the shells that hold the command's text."""
_FIX = "To reach it, with the user's consent: sandgate host --cmd COMMAND"


def explain(evidence: Evidence, sandbox: LocalSandbox) -> Iterator[tuple[str, str]]:
    calls = evidence.calls
    if looker := next(filter(_lists_ports, calls), None):
        named = {int(number) for number in re.findall(r"(?<![\w.-])\d{2,5}\b", evidence.text)}
        hidden = tables.other_programs_ports()
        if found := sorted(hidden & named if named else hidden):
            where = f"on port {found[0]}" if named else "on other ports"
            yield (
                f"listener {where}",
                f"something listens {where} outside the sandbox, unseen by {looker.program}. {_FIX}",
            )
    for call in calls:
        after_ps = call.program in _FILTERS and call.feeder is not None and call.feeder.program == "ps"
        by_number = evidence.failed and call.program in ("kill", "ps")
        if (call.program in _BY_NAME or after_ps or by_number) and _matches_outside(call, by_number, sandbox):
            yield (
                "process",
                f"a process that matches runs outside the sandbox, so it is not seen here. {_FIX}",
            )


def _lists_ports(call: Call) -> bool:
    if call.program == "lsof":
        return any(re.match(r"-[a-zA-Z]*i", word) for word in call.words)
    return call.program in ("ss", "netstat") or (call.program == "fuser" and "tcp" in " ".join(call.words))


def _matches_outside(call: Call, by_number: bool, sandbox: LocalSandbox) -> bool:
    """Among the user's own processes. Patterns are taken as plain text, since a hostile one could hang."""
    operands = [word for word in call.words[1:] if not word.startswith("-")][-1:]
    wanted = [re.sub(r"[][\\^$()]", "", part) for word in operands for part in word.split("|")]
    patterns = [pattern.split(".*") for pattern in wanted if pattern]
    whole_line = call.program in _FILTERS or any(re.match(r"-\w*f|--full", word) for word in call.words)
    inside = os.readlink(f"/proc/{sandbox.pid}/ns/pid")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            folder = Path("/proc", pid)
            if folder.stat().st_uid != os.geteuid() or (by_number and pid not in operands):
                continue
            line = os.fsdecode((folder / "cmdline").read_bytes()).replace("\0", " ")
            name = line if whole_line else os.fsdecode((folder / "comm").read_bytes())
            matches = by_number or any(all(part in name for part in parts) for parts in patterns)
            if matches and line and not _OURS.search(line) and os.readlink(folder / "ns/pid") != inside:
                return True
    return False
