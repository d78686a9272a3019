"""Picks out and ends the processes that exceed a cap, and no others."""

import re
import signal
import time
from collections import Counter

from sandgate.backends.local.processes import Process, Processes

_PROPORTIONAL = re.compile(rb"(?m)^Pss_(?:Anon|Shmem): +(\d+) kB")
_ROUNDS = 20


def end_largest(processes: Processes, found: list[Process], cap: int) -> Process | None:
    """Kill the largest process if all together hold more than `cap` bytes."""
    if sum(process.resident for process in found) <= cap:
        return None
    sizes = {}
    for process in found:  # Slower, but it counts shared pages once, and mapped files not at all.
        shares = _PROPORTIONAL.findall(processes.read(process.pid, "smaps_rollup"))
        sizes[process] = sum(map(int, shares)) << 10 if shares else process.resident
    if sum(sizes.values()) <= cap:
        return None
    largest = max(sizes, key=sizes.__getitem__)
    processes.signal(largest.pid, signal.SIGKILL)
    _await_end(processes, {largest.pid})
    return largest


def end_most_numerous(processes: Processes, found: list[Process]) -> Process:
    """Kill the copies of the command line that has most threads, and a parent that keeps making them."""

    def identity(process: Process) -> tuple[bytes, int]:
        return processes.read(process.pid, "cmdline"), process.session

    identities = {process: identity(process) for process in found}
    counts: Counter[tuple[bytes, int]] = Counter()
    for process in found:
        counts[identities[process]] += process.threads
    (line, session), count = counts.most_common(1)[0]
    scattered = count * 4 < counts.total()  # Each copy has started a session of its own.
    if scattered:
        line = Counter(line for line, _ in identities.values()).most_common(1)[0][0]

    def offends(key: tuple[bytes, int]) -> bool:
        return key[0] == line and (scattered or key[1] == session)

    copies = [process for process in found if offends(identities[process])]
    parent, children = Counter(process.parent for process in copies).most_common(1)[0]
    fresh = {process.pid for process in copies}
    fresh |= {parent} if parent > 1 and children > max(1, len(copies) // 2) else set()
    stopped: set[int] = set()
    # Stopped first: each one killed would make room for another.
    for _ in range(_ROUNDS):
        for pid in fresh:
            processes.signal(pid, signal.SIGSTOP)
        stopped |= fresh
        fresh = {one.pid for one in processes.all() if one.pid not in stopped and offends(identity(one))}
        if not fresh:
            break
    for pid in stopped | fresh:
        processes.signal(pid, signal.SIGKILL)
    _await_end(processes, stopped)
    return copies[0]


def _await_end(processes: Processes, pids: set[int]) -> None:
    for _ in range(_ROUNDS):
        if not pids & processes.pids():
            return
        time.sleep(0.01)
