"""Holds a run's output out of the sandbox's reach, then publishes it with the receipt."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.receipts import STREAMS, VERSION, seal

_CAUSES = {
    errno.EEXIST: "it, or its .stdout or .stderr, exists and is never overwritten. Name a new file",
    errno.ENOTDIR: "a folder on the way is a link or a file. Name the real path",
    errno.ENOENT: "its folder does not exist. Make the folder first",
}


class Draft:
    def __init__(self, folders: Folders, cwd: Path, given: str) -> None:
        self._folders, self._given = folders, os.path.join(cwd, given)
        self._path = Path(os.path.normpath(self._given))
        self._run = os.urandom(16).hex()
        self._failure: OSError | None = None
        # A true receipt that is already there stays valid: this run will not replace it.
        if not os.path.lexists(self._path) or seal.claimant(folders, self._path) is None:
            seal.claim(folders, self._path, self._run)
        self._spools = {name: tempfile.TemporaryFile(dir=folders.state) for name in STREAMS}  # noqa: SIM115
        self._digests = {name: hashlib.sha256() for name in STREAMS}

    def add(self, stream: str, data: bytes) -> None:
        """A full disk costs the receipt, not the command."""
        try:
            if self._failure is None:
                self._spools[stream].write(data)
                self._digests[stream].update(data)
        except OSError as error:
            self._failure = error

    def publish(self, facts: Mapping[str, Any]) -> None:
        try:
            if self._failure is not None:
                raise self._failure
            with safefs.folder(self._folder()) as holder:
                self._publish(facts, holder)
        except OSError as error:
            cause = _CAUSES.get(error.errno or 0, f"{error.strerror}. Check the folder and its free space")
            raise SandgateError(cause) from None

    def close(self) -> None:
        for spool in self._spools.values():
            with contextlib.suppress(OSError):
                spool.close()

    def _folder(self) -> Path:
        """The path's folder. Taking out `..` by name is right only if no link comes before it."""
        names = self._given.split("/")
        if names[-1] in ("", ".", ".."):
            raise SandgateError("it names a folder. Name a new file")
        for index, name in enumerate(names):
            if name == "..":
                os.close(safefs.open_folder(os.path.normpath("/".join(names[:index]) or "/")))
        return self._path.parent

    def _publish(self, facts: Mapping[str, Any], holder: int) -> None:
        receipt = {"version": VERSION, "id": self._run, **facts}
        with contextlib.ExitStack() as on_failure:
            for stream, spool in self._spools.items():
                name = f"{self._path.name}.{stream}"
                receipt[stream] = {"bytes": spool.tell(), "sha256": self._digests[stream].hexdigest()}
                spool.seek(0)
                with safefs.replacing(name, holder, overwrite=False) as file:
                    shutil.copyfileobj(spool, file)
                on_failure.callback(os.unlink, name, dir_fd=holder)
            os.fsync(holder)
            receipt["seal"] = seal.of(self._folders, receipt)
            with safefs.replacing(self._path.name, holder, overwrite=False) as file:
                file.write(json.dumps(receipt, indent=2).encode() + b"\n")
            on_failure.pop_all()
        os.fsync(holder)
        seal.claim(self._folders, self._path, self._run)
