"""`--result-file`: gathers what a receipt says while a request is served, however that ends."""

import contextlib
import datetime
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sandgate import __version__, wire
from sandgate.backends.base import Sandbox
from sandgate.base.errors import Refused, SandgateError
from sandgate.base.folders import Folders
from sandgate.base.text import note
from sandgate.execution.options import Options
from sandgate.execution.throwaway import CopyRejected
from sandgate.protocol.request import Request
from sandgate.receipts.writing import Draft
from sandgate.sessions.command import Command

_UNFINISHED = {
    "lost": "the sandbox ended while the command ran",
    "abandoned": "the caller went away, so the command was killed",
}


class Recorder:
    def __init__(self, folders: Folders, request: Request, options: Options, client: wire.Channel) -> None:
        self.status = SandgateError.status
        """What `sandbox_exec` exits with."""
        self._client, self._given = client, options.result_file or ""
        self._draft = Draft(folders, request.cwd, self._given)
        self._command: Command | None = None
        self._facts: dict[str, Any] = {
            "sandgate": __version__,
            "argv": _asked_for(options),
            "cwd": str(request.cwd),
            "workspace": None,
            "copy": options.copy,
            "backend": options.backend,
            "runtime": {},
            "network": options.network,
            "timeout": options.timeout,
            "env_names": [],
            "files_changed": [],
            "started": _now(),
        }

    def __enter__(self) -> "Recorder":
        return self

    def prepared(self, command: Command) -> None:
        """The command has its policy. Nothing has been started."""
        self._command = command
        command.start.merged = False
        command.taps.append(
            lambda kind, data: self._draft.add("stdout" if kind == wire.STDOUT else "stderr", data)
        )
        config = command.policy.config
        self._facts |= {
            "cwd": str(command.cwd),
            "workspace": str(command.policy.workspace.root),
            "backend": config.sandbox.backend,
            "network": config.network.mode,
        }

    @contextlib.contextmanager
    def around(self, command: Command, sandbox: Sandbox) -> Iterator[None]:
        """Outside all middleware, so it sees the workspace as that leaves it."""
        self._facts |= {"argv": list(command.argv), "runtime": sandbox.identity()}
        # Undo's record would not do: it leaves folders out, and is absent for a copy.
        root = command.policy.source or command.policy.workspace.root
        before = _stamps(root)
        try:
            yield
        finally:
            changed = {name for name, _ in before.items() ^ _stamps(root).items()}
            self._facts |= {"env_names": sorted(command.env), "files_changed": sorted(changed)}

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with contextlib.closing(self._draft):
            try:
                self._draft.publish(self._ending(error) | self._facts | {"finished": _now()})
            except SandgateError as failure:
                self._client.queue(wire.STDERR, note(f"no receipt was written to {self._given}: {failure}"))
                self.status = self.status or failure.status

    def _ending(self, error: BaseException | None) -> dict[str, Any]:
        state: str
        if error is None and self._command is not None:
            outcome = self._command.outcome
            cause = _UNFINISHED.get(outcome.state)
            state, status = "internal_error" if cause else outcome.state, outcome.status
        else:
            known = {Refused: "refused", CopyRejected: "copy_rejected"}
            state = next((name for kind, name in known.items() if isinstance(error, kind)), "internal_error")
            status, cause = getattr(error, "status", SandgateError.status), str(error)
        return {"state": state, "exit_code": status, "error": cause}


def _asked_for(options: Options) -> list[str]:
    """Stands for the arguments of a command that never got as far as a sandbox."""
    if options.cmd:
        return ["bash", "-c", "".join(options.cmd)]
    if options.code is not None:
        return ["python3", "-c", options.code]
    return list(options.argv) if options.file is None else [options.file]


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


def _stamps(root: Path) -> dict[str, tuple[int, ...]]:
    """Everything below `root` but folders. A command can set a file's mtime, but not its ctime."""
    found: dict[str, tuple[int, ...]] = {}
    pending = [""]
    while pending:
        folder = pending.pop()
        with contextlib.suppress(OSError), os.scandir(f"{root}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{folder}{entry.name}/")
                    continue
                with contextlib.suppress(OSError):
                    info = entry.stat(follow_symlinks=False)
                    found[folder + entry.name] = (info.st_ino, info.st_size, info.st_mode, info.st_ctime_ns)
    return found
