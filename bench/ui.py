"""How soon `sandgate ui` answers, with a long history and with long diffs."""

import contextlib
import functools
import subprocess
import time
from collections.abc import Iterator

import httpx

from bench import harness
from bench.harness import Figure, Machine
from sandgate import client
from sandgate.undo.store import Store
from sandgate.workspace import journal

_RECORDS, _LINES = 10_000, 50_000


def measure() -> Iterator[Figure]:
    with harness.machine() as machine:
        one_file, many_files = _rewrite(machine, "one", 1), _rewrite(machine, "many", 250)
        _fill(machine)
        pages = {
            "activity, 10,000 records": ("/", "step 9999"),
            "a search that only the oldest matches": ("/?q=one/0.py", "sed -i"),
            "a turn's diff among them": ("/diff?turn=1", "small.py"),
            "a diff of 50,000 lines in one file": (f"/diff?record={one_file}", "Continue in file 1 of 1"),
            "the end of that diff": (f"/diff?record={one_file}&line={_LINES - 1000}", "value_33332"),
            "a diff of 50,000 lines in 250 files": (f"/diff?record={many_files}", "250 files changed"),
            "the plan to undo that": (f"/plan?record={many_files}", "many/249.py"),
        }
        with _signed_in(machine) as browser:
            cases = {name: functools.partial(_get, browser, *page) for name, page in pages.items()}
            for name, taken in harness.medians(cases, 5).items():
                yield Figure(name, taken, "ms", 1000)


def _rewrite(machine: Machine, name: str, files: int) -> int:
    """Change every other line, which makes three lines of diff for two of text. Returns the record."""
    (machine.project / name).mkdir()
    for number in range(files):
        lines = range(_LINES * 2 // 3 // files + 1)
        text = "".join(f'value_{line} = compute({number}, "text")  # a note\n' for line in lines)
        (machine.project / name / f"{number}.py").write_text(text)
    machine.sandboxed(f"sed -i '1~2s/compute/derive/' {name}/*")
    return int(client.call("records", machine.env, root=str(machine.project), limit=1)[0]["id"])


def _fill(machine: Machine) -> None:
    """Turns of ten records, written straight into the store. Each repeats one real command's change."""
    machine.sandboxed("echo 'x = 1' >small.py")
    client.shut_down(machine.env)
    place = journal.location(machine.folders, machine.project)
    with contextlib.closing(Store(place)) as store, store.transaction():
        changes = store.changes(store.records(order="id DESC", limit=1)[0].id)
        for number in range(_RECORDS):
            if number % 10 == 0:
                store.write(journal.turn_opening("bench", "claude", None, f"prompt {number}"))
            line = journal.opening("command", "bench", f"make step {number}")
            store.write(line | {"state": "completed", "status": 0, "ended": time.time(), "settled": True})
            store.add_changes(store.record(line["token"]).id, changes)
    machine.sandboxed("touch last")


@contextlib.contextmanager
def _signed_in(machine: Machine) -> Iterator[httpx.Client]:
    argv = [str(machine.folders.commands / "sandgate"), "ui", "--no-browser"]
    with subprocess.Popen(
        argv,
        cwd=machine.project,
        env=machine.env,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as server:
        try:
            assert server.stdout
            origin, _, token = server.stdout.readline().strip().partition("/#")
            with httpx.Client(
                base_url=origin, headers={"origin": origin}, trust_env=False, timeout=60
            ) as browser:
                key = browser.post("/session", headers={"x-sandgate-key": token}).text
                browser.headers["x-sandgate-key"] = key
                yield browser
        finally:
            server.terminate()


def _get(browser: httpx.Client, address: str, wanted: str) -> None:
    if wanted not in browser.get(f"/view{address}").raise_for_status().text:
        raise RuntimeError(f"{address} does not show {wanted!r}")
