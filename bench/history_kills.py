"""`kill -9` of the daemon while it undoes a command, or prunes a history. `bench.kills` runs these."""

import contextlib
import os
import random
import shutil
import signal
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.harness import Machine
from sandgate import client
from sandgate.base.errors import SandgateError
from sandgate.undo import heartbeat, schema
from sandgate.undo.store import Store
from sandgate.workspace import journal

_FILES = 60
_DESTRUCTION = "rm -r files .git/refs/tags; truncate -s 5000 dev.db; rm dev.db-wal; echo new > made"


class HistoryKills:
    """Each round returns whether the kill cut the work short, and what went wrong.

    The first round of each kind kills nothing, and measures the span over which later kills are spread.
    """

    def __init__(self, machine: Machine, chance: random.Random) -> None:
        self._machine, self._chance = machine, chance
        self._place = journal.location(machine.folders, machine.project)
        self._seconds: dict[str, float] = {}
        self.undo()
        self.pruning()

    def undo(self) -> tuple[bool, list[str]]:
        before = self._destroy()
        self._kill_during("undo", self._revert, begun=self._undoing)
        cut_short = self._undoing() and self._committed()
        self._call("history")
        # An undo that has begun must be finished without being asked for again.
        if not cut_short and (self._machine.project / "made").exists():
            self._revert()
        return cut_short, self._faults(before)

    def pruning(self) -> tuple[bool, list[str]]:
        before = self._destroy()
        client.shut_down(self._machine.env)
        self._call("history")  # A daemon that has not loaded the snapshot prunes at each such call.
        with contextlib.closing(sqlite3.connect(self._place / schema.FILE)) as index:
            old = "id < (SELECT max(id) FROM records WHERE kind = 'command')"
            with index:
                index.execute(f"UPDATE records SET ended = 1 WHERE {old}")

            def dropped() -> bool:
                return not index.execute("SELECT count(*) FROM records WHERE ended = 1").fetchone()[0]

            cut_short = self._kill_during("pruning", lambda: self._call("history"), begun=dropped)
        self._revert()
        return cut_short, self._faults(before)

    def _destroy(self) -> dict[str, bytes | None]:
        """Replace half of the content, so that pruning has packs to compact. Then have it all deleted."""
        project, chance = self._machine.project, self._chance
        for folder in ("files", ".git/refs/tags"):
            (project / folder).mkdir(exist_ok=True)
        for number in range(_FILES):
            if not (file := project / f"files/{number}").exists() or chance.random() < 0.5:
                file.write_bytes(chance.randbytes(chance.choice((100, 10_000, 200_000))))
        (project / ".git/refs/tags/mark").write_text(chance.randbytes(20).hex())
        scratch = self._machine.folders.home / "scratch.db"
        with contextlib.closing(sqlite3.connect(scratch, isolation_level=None)) as database:
            database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL")
            database.execute("CREATE TABLE IF NOT EXISTS t (key PRIMARY KEY, data)")
            database.execute("REPLACE INTO t VALUES (1, ?)", (chance.randbytes(200_000),))
            for suffix in ("", "-wal"):  # As a program that crashed would leave them.
                shutil.copy(f"{scratch}{suffix}", project / f"dev.db{suffix}")
        before = self._listing()
        self._machine.sandboxed(_DESTRUCTION)
        return before

    def _kill_during(self, kind: str, work: Callable[[], object], begun: Callable[[], bool]) -> bool:
        """Returns whether the work got no answer."""
        daemon, share = self._machine.daemon_pid(), self._chance.random()
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(work)
            while not (begun() or answer.done()):
                time.sleep(0.0002)
            started = time.monotonic()
            if kind not in self._seconds:
                answer.result()
                self._seconds[kind] = time.monotonic() - started
                return False
            time.sleep(self._seconds[kind] * share)
            os.kill(daemon, signal.SIGKILL)
            with contextlib.suppress(SandgateError):
                answer.result()
                self._seconds[kind] *= 0.9  # The kill came late.
        client.shut_down(self._machine.env)
        return answer.exception() is not None

    def _faults(self, before: dict[str, bytes | None]) -> list[str]:
        with contextlib.closing(Store(self._place)) as store:
            checks = {
                "lost work": self._listing() != before,
                "damaged the store": any(store.damage()),
                "left a record open": bool(store.records("NOT settled")),
            }
        return [fault for fault, happened in checks.items() if happened]

    def _undoing(self) -> bool:
        found = heartbeat.read(self._place)
        return found is not None and found.state == heartbeat.UNDOING

    def _committed(self) -> bool:
        """The heartbeat changes just before an undo's record is committed. Until then it has not begun."""
        with contextlib.closing(Store(self._place)) as store:
            return bool(store.records("kind = 'undo' AND NOT settled"))

    def _revert(self) -> None:
        self._call("revert", record=None, apply=True)

    def _call(self, verb: str, **body: object) -> Any:
        return client.call(verb, self._machine.env, root=str(self._machine.project), **body)

    def _listing(self) -> dict[str, bytes | None]:
        return {
            str(path): path.read_bytes() if path.is_file() else None
            for path in self._machine.project.rglob("*")
        }
