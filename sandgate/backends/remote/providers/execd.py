"""OpenSandbox's execd, directly or behind the sandbox-api front end.

The server is already running, and has no sandboxes to give out. A sandbox here is a folder on it, with the
labels and a lease: the guest ends its processes and removes its files when the lease runs out.

The server keeps each call's output in a file that all its users can read, and follows that file by name. So
a call makes its own private, and removes those of calls that have ended. It also lists its own in the folder,
for the sandbox's end to remove what a dead daemon left.
"""

import collections
import contextlib
import functools
import hashlib
import json
import shlex
from collections.abc import Iterator
from typing import Any

from sandgate.backends.remote import provider
from sandgate.backends.remote.provider import Access, Egress, Gone, Handle, Labels, Order, Unavailable
from sandgate.backends.remote.providers.http import Http, Refusal
from sandgate.base.errors import SandgateError

_PREFIX = "sandgate-"
_NAMING = ("sandgate", "sandgate-session", "sandgate-workspace")
_FIND_OUTPUT = """own=$(readlink /proc/$$/fd/1); case $own in /*.stdout) ;; *) own=;; esac
"""


class Execd:
    def __init__(self, access: Access) -> None:
        self._seconds = access.request_seconds
        self._ended: collections.deque[str] = collections.deque()
        """The ids of calls whose output is still on the server."""
        names = ("X-EXECD-ACCESS-TOKEN", "X-API-Key") if access.key else ()
        self._http = Http(access, dict.fromkeys(names, access.key))

    @functools.cached_property
    def _threaded(self) -> bool:
        """Whether this is the front end, which gives each thread a workspace, and has no file API."""
        try:
            self._http.request("GET", "/status")
            return True
        except Refusal as refusal:
            if refusal.status != 404:
                raise refusal.error from None
        self._request("GET", "/ping")
        return False

    def create(self, order: Order) -> Handle:
        sandbox = _name(order.labels)
        folder = self._folder(sandbox)
        self._open_thread(sandbox)
        script = f'umask 077 && mkdir -p {folder} && cd {folder} && printf "%s\\n" "$LABELS" >labels'
        env = {"LABELS": json.dumps(order.labels)}
        if not self._succeeds(sandbox, f"{script} && echo {order.lifetime} >lease", env):
            raise SandgateError(f"cannot write to {folder} there. Check the server's permissions")
        return Handle(sandbox)

    def find(self, labels: Labels) -> dict[str, Labels]:
        if not self._threaded:
            script = f"cat {self._folder(_PREFIX + '*')}/labels 2>/dev/null; echo end"
            sandbox = ""
        elif set(_NAMING) <= labels.keys():
            script = f"cat {self._folder(_name(labels))}/labels 2>/dev/null; echo end"
            sandbox = _name(labels)
        else:
            return {}  # The front end cannot list its threads.
        found: list[Labels] = []
        for line in self._run(sandbox, script, {}, self._seconds):
            if line == "end\n":
                break
            found += [json.loads(line)] if line.startswith("{") else []
        else:
            raise Unavailable("the answer was cut short")
        if not set(_NAMING) <= labels.keys():  # No session's call will follow.
            self._leave_no_output(sandbox)
        return {_name(theirs): theirs for theirs in found}

    def resume(self, sandbox: Handle, lifetime: int) -> str:
        self.renew(sandbox.id, lifetime)
        return self._folder(sandbox.id)

    def renew(self, sandbox: str, lifetime: int) -> None:
        lease = f"{self._folder(sandbox)}/lease"
        if not self._succeeds(sandbox, f"test -e {lease} && echo {lifetime} >{lease}"):
            raise Gone("the sandbox has expired")

    def restrict(self, sandbox: str, egress: Egress) -> bool:
        return False

    def run(self, sandbox: Handle, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        outputs = f"{self._folder(sandbox.id)}/outputs"
        listing = f"""[ -z "$own" ] || printf '%s\\0' "${{own%.*}}".std??? 2>/dev/null >>{outputs}"""
        return self._run(sandbox.id, f"{listing}\n{script}", env, seconds)

    def _run(self, sandbox: str, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        try:
            try:
                yield from provider.script_output(self._command(sandbox, script, env, seconds))
            except _ThreadDropped:  # Refused before it ran.
                self._open_thread(sandbox)
                yield from provider.script_output(self._command(sandbox, script, env, seconds))
        except _ThreadDropped:
            raise Unavailable("the server keeps dropping the thread") from None

    def put(self, sandbox: Handle, path: str, data: bytes) -> bool:
        if not self._threaded:
            metadata = ("metadata", json.dumps({"path": path, "mode": 600}), "application/json")
            self._request("POST", "/files/upload", files={"metadata": metadata, "file": ("file", data)})
        return not self._threaded

    def pause(self, sandbox: str) -> None:
        raise SandgateError("execd cannot pause")

    def destroy(self, sandbox: str) -> None:
        folder = self._folder(sandbox)
        waiting = f"for _ in $(seq 100); do test -S {folder}/socket || break; sleep 0.05; done"
        outputs = f"xargs -0 rm -f <{folder}/outputs"
        self._succeeds(
            sandbox, f"rm -f {folder}/lease {folder}/labels; {waiting}; {outputs}; rm -rf {folder}"
        )
        self._leave_no_output(sandbox)
        if self._threaded:
            try:
                self._http.request("DELETE", f"/threads/{sandbox}")
            except Refusal as refusal:
                if refusal.status != 404:
                    raise refusal.error from None

    def _folder(self, sandbox: str) -> str:
        if not sandbox.removeprefix(_PREFIX).isalnum() and sandbox != _PREFIX + "*":
            raise Gone(f"{shlex.quote(sandbox)} is not a sandbox's name")
        return f"/workspace/{sandbox}/.sandgate" if self._threaded else f"/tmp/.{sandbox}"

    def _open_thread(self, sandbox: str) -> None:
        if self._threaded:
            self._request("POST", "/code/context", json={"thread_id": sandbox, "language": "python"})

    def _leave_no_output(self, sandbox: str) -> None:
        """A last call, which can remove its own files too, since it has nothing to say."""
        script = '[ -z "$own" ] || rm -f "${own%.*}".std???'
        with contextlib.suppress(_ThreadDropped):
            list(self._command(sandbox, script, {}, self._seconds, silent=True))

    def _succeeds(self, sandbox: str, script: str, env: dict[str, str] | None = None) -> bool:
        for line in self._run(sandbox, f"{script} && echo yes || echo no", env or {}, self._seconds):
            if line in ("yes\n", "no\n"):
                return line == "yes\n"  # The stream stays open for another second.
        raise Unavailable("the answer was cut short")

    def _command(
        self, sandbox: str, script: str, env: dict[str, str], seconds: float, *, silent: bool = False
    ) -> Iterator[tuple[str, str]]:
        ended, call = [], ""
        with contextlib.suppress(IndexError):
            while True:
                ended.append(self._ended.popleft())
        files = "".join(f' "${{own%/*}}/{one}".std???' for one in ended)
        tidying = f'[ -z "$own" ] || {{ chmod 600 "${{own%.*}}".std???; rm -f {files}; }}\n'
        body = {"command": _FIND_OUTPUT + tidying + script, "envs": env, "timeout": int(seconds * 1000)}
        body |= {"thread_id": sandbox} if self._threaded else {}
        try:
            with self._http.stream("POST", "/command", json=body, timeout=seconds) as response:
                for line in filter(None, response.iter_lines()):
                    try:
                        event = json.loads(line.removeprefix("data:"))
                    except ValueError:
                        raise Unavailable("the answer was cut short") from None
                    kind, text = event.get("type"), event.get("text", "")
                    if silent and kind in ("execution_complete", "error"):
                        return  # The stream stays open for another second.
                    if kind == "init":
                        call = text
                    elif kind == "stdout":
                        yield text + "\n", ""  # Each event is a line, less its end.
                    elif kind == "stderr":
                        yield "", text + "\n"
                    elif kind == "error" and not (cause := event["error"]["evalue"]).lstrip("-").isdecimal():
                        yield "", cause  # It could not be started. Otherwise this is its status.
                    elif "type" not in event:
                        raise Unavailable(str(event.get("message"))[:200])
        except Refusal as refusal:
            raise (_ThreadDropped() if "kernel_not_found" in refusal.text else refusal.error) from None
        finally:
            if call.replace("-", "").isalnum():
                self._ended.append(call)

    def _request(self, method: str, route: str, **options: Any) -> None:
        try:
            self._http.request(method, route, **options)
        except Refusal as refusal:
            raise refusal.error from None


class _ThreadDropped(Exception):
    pass


def _name(labels: Labels) -> str:
    """It follows from the labels, as that is the only way to find a thread again."""
    return (
        _PREFIX + hashlib.sha256(json.dumps([labels.get(name) for name in _NAMING]).encode()).hexdigest()[:24]
    )
