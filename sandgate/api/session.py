"""A kept-alive sandbox, as a Python object."""

import json
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from sandgate import client, wire
from sandgate.api import undoing
from sandgate.api.job import Job, Result
from sandgate.api.undoing import Rewound, Turn, Undone
from sandgate.base import folders
from sandgate.base.errors import SandgateError
from sandgate.config.network import Mode
from sandgate.guest.files import LARGEST
from sandgate.workspace import locate

StrPath = str | os.PathLike[str]
_FILE_SECONDS = 600


class FileError(SandgateError):
    """A file in the sandbox cannot be read, written or listed."""


@dataclass(frozen=True)
class Entry:
    path: str
    """From the folder that was listed."""
    kind: Literal["file", "folder", "link", "other"]
    size: int


@dataclass(frozen=True)
class Part:
    data: bytes
    size: int
    """Of the whole file."""


class Session:
    """The session that `sandbox_exec --session NAME` uses in a workspace. Its first command starts it.

    Without `workspace` it is the git top level of the current folder, else that folder. `backend`, `network`
    and `only` are as the options of `sandbox_exec`. `environ` stands in for this process's environment.
    `from_snapshot` is as `--from`.
    With `output_limit`, a longer stream keeps only its head and tail, and names the file that has it all.

    Methods may be called from several threads. They raise `Refused` if policy forbids the request, and
    `SandgateError` if Sandgate cannot run it. A command that fails is a `Result`, not an exception.
    """

    def __init__(
        self,
        workspace: StrPath | None = None,
        *,
        name: str = "default",
        backend: str | None = None,
        network: Mode | None = None,
        only: Sequence[str] | None = None,
        from_snapshot: str | None = None,
        environ: Mapping[str, str] | None = None,
        output_limit: int | None = None,
    ) -> None:
        if output_limit is not None and output_limit < 1000:
            raise SandgateError(f"output_limit takes at least 1000 bytes, not {output_limit}")
        self.folder = Path(os.path.realpath("." if workspace is None else workspace))
        """Where commands start, and what relative paths are taken from."""
        self._environ = dict(os.environ if environ is None else environ)
        self._name, self._backend = name, backend
        self._extras: dict[str, object] = {"report": True}
        self._named_workspace = workspace is not None
        self._name, self._limit = name, output_limit
        self._jobs: weakref.WeakValueDictionary[str, Job] = weakref.WeakValueDictionary()
        given = {
            "session": name,
            "workspace": None if workspace is None else self.folder,
            "backend": backend,
            "network": network,
            "from": from_snapshot,
            "only": only if only is None or isinstance(only, str) else ",".join(only),
        }
        self._options = [f"--{option}={value}" for option, value in given.items() if value is not None]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop this object's jobs. The sandbox stays, as with `--keep-alive`."""
        for reference in self._jobs.valuerefs():
            if (job := reference()) is not None and not job.done():
                job.stop()

    def run(
        self,
        command: str | Sequence[str],
        *,
        stdin: bytes | str = b"",
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        read_only: bool = False,
    ) -> Result:
        """Run a shell command, or a program with its arguments, and wait for it.

        With `read_only` it can change nothing.
        """
        return self.start(command, stdin=stdin, cwd=cwd, env=env, timeout=timeout, read_only=read_only).wait()

    def start(
        self,
        command: str | Sequence[str],
        *,
        stdin: bytes | str = b"",
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        read_only: bool = False,
    ) -> Job:
        """`run`, but it returns as soon as the command has started."""
        what = [f"--cmd={command}"] if isinstance(command, str) else ["--", *map(os.fspath, command)]
        extras = {} if cwd is None else {"cwd": os.fspath(cwd)}
        if "\0" in extras.get("cwd", ""):
            raise SandgateError("cwd holds a NUL byte, which no folder's name can")
        return self._start(
            [*["--read-only"] * read_only, *_variables(env), *what], stdin, timeout, self._limit, **extras
        )

    def run_code(self, code: str, *, stdin: bytes | str = b"", timeout: float | None = None) -> Result:
        """Run Python in the session's kernel, where variables last. A timeout interrupts it."""
        return self.start_code(code, stdin=stdin, timeout=timeout).wait()

    def start_code(self, code: str, *, stdin: bytes | str = b"", timeout: float | None = None) -> Job:
        """`run_code`, without the wait. The kernel takes calls one at a time, in order."""
        return self._start([f"--code={code}"], stdin, timeout, self._limit)

    def read_file(self, path: StrPath) -> bytes:
        """A file as the sandbox sees it, up to 100 MiB. Raises `FileError`."""
        return self.read_part(path).data

    def read_part(self, path: StrPath, offset: int = 0, length: int | None = None) -> Part:
        """Up to `length` bytes from `offset` on, with the file's size. Raises `FileError`."""
        if not 0 <= offset < 1 << 62 or not 0 <= (length or 0) <= LARGEST:
            raise FileError("offset must be a place in a file, and length goes from 0 to 100 MiB")
        answer = self._file("cat", path, offset, -1 if length is None else length).stdout
        size, _, data = answer.partition(b"\n")
        return Part(data, int(size))

    def write_file(self, path: StrPath, data: bytes | str) -> Result:
        """Replace a file in one step, making missing folders. Up to 100 MiB. Raises `FileError`."""
        data = _encoded(data)
        if len(data) > LARGEST:
            raise FileError(f"cannot write {os.fspath(path)}: it is over 100 MiB. Write it in several files")
        return self._file("tee", path, len(data), stdin=data)

    def list_files(self, path: StrPath = ".", *, depth: int = 1, limit: int = 10_000) -> list[Entry]:
        """A folder's entries down to `depth` levels, the nearest first. Raises `FileError`."""
        return [Entry(*entry) for entry in json.loads(self._file("ls", path, depth, limit).stdout)]

    def undo(self, undo_id: int | None = None, *, force: bool = False) -> Undone:
        """Take back one command's changes to the workspace: by default, the last that changed anything.

        If a file has changed since, it raises `Refused` and changes nothing, unless `force` is set.
        """
        return undoing.undo(self._root(), undo_id, force, self._environ)

    def begin_turn(self, prompt: str) -> str | None:
        """Begin a turn, which holds this session's commands until the next. An agent's hook does this itself.

        If files were rewound since the last turn began, it returns a note to pass on to the model.
        """
        given = {"name": self._name, "backend": self._backend, "prompt": prompt}
        note: str | None = client.call("begin turn", self._environ, root=str(self._root()), **given)
        return note

    def turns(self, limit: int = 30) -> list[Turn]:
        """The workspace's last turns, of any agent, oldest first. With 0, all of them."""
        return undoing.turns(self._root(), limit, self._environ)

    def rewind(self, turn: int | None = None, *, force: bool = False, dry_run: bool = False) -> Rewound:
        """Take back a turn and its conversation's later ones: by default, the last that changed anything.

        Others' changes stay. If one cannot be told from the agent's, it raises `Refused` and changes nothing,
        unless `force` is set. With `dry_run` it only says what it would do.
        """
        return undoing.rewind(self._root(), turn, force, dry_run, self._environ)

    def reset(self, *, refill_budget: bool = True) -> None:
        """End the sandbox with its processes, kernel and /tmp. The workspace stays as it is."""
        self._start(["--reset"], b"", None, None, keep_budget=not refill_budget).wait()

    def save_snapshot(self, name: str) -> None:
        """Save this session's running remote sandbox, for `from_snapshot` or `sandbox_exec --from`."""
        client.call(
            "snapshot-save", self._environ, name=name, session=self._name, workspace=str(self._root())
        )

    def delete_snapshot(self, name: str) -> None:
        """Delete a snapshot of this workspace: at once, or when the last sandbox that uses it is stopped."""
        client.call("snapshot-delete", self._environ, name=name, workspace=str(self._root()))

    def _root(self) -> Path:
        if self._named_workspace:
            return self.folder
        found = locate.find(self.folder, folders.current())
        if found is None:
            raise SandgateError(f"{self.folder} cannot be a workspace, so it has no history or snapshots")
        return found.root

    def _file(self, program: str, path: StrPath, *numbers: int, stdin: bytes = b"") -> Result:
        """Rules and allowlists see the program that would do the same."""
        name = os.fspath(path)
        if not name:
            raise FileError("the path is empty")
        argv = [program, f"./{name}" if name.startswith("-") else name]
        result = self._start(["--", *argv], stdin, _FILE_SECONDS, None, file=numbers).wait()
        if result.status:
            raise FileError("\n".join([*result.stderr.decode(errors="replace").splitlines(), *result.notes]))
        return result

    def _start(
        self, what: list[str], stdin: bytes | str, timeout: float | None, limit: int | None, **extras: object
    ) -> Job:
        job_id, data = os.urandom(4).hex(), _encoded(stdin)
        if limit is not None:
            extras["spool"] = {"name": job_id, "beyond": limit}
        arguments = [*self._options, *([] if timeout is None else [f"--timeout={timeout}"]), *what]

        def request(**further: object) -> wire.Channel:
            body = json.dumps({**self._extras, **extras, **further}).encode()
            return client.request(
                "exec",
                arguments,
                body,
                cwd=self.folder,
                env=self._environ,
                umask=_umask(),
                flags=b"r" if data else b"rn",
            )

        job = self._jobs[job_id] = Job(job_id, request, data, limit, self._while_waiting)
        return job

    def _while_waiting(self) -> None:
        """Called now and then until a command has started. If it raises, the command does not."""


def _encoded(data: bytes | str) -> bytes:
    return data.encode(errors="surrogateescape") if isinstance(data, str) else data


def _variables(env: Mapping[str, str] | None) -> list[str]:
    for name in env or {}:
        if not name or "=" in name:
            raise SandgateError(f"{name!r} cannot be the name of a variable")
    return [f"--env={name}={value}" for name, value in (env or {}).items()]


def _umask() -> int:
    """Read without setting it, which would race with other threads."""
    try:
        return int(Path("/proc/self/status").read_bytes().partition(b"Umask:")[2].split()[0], 8)
    except (OSError, IndexError):
        return 0o022
