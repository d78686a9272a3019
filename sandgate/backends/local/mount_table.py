"""Notices mounts that a sandbox has lost: the kernel drops one when the host deletes what it covers."""

import os
import re
import select

_ESCAPE = re.compile(rb"\\([0-7]{3})")


class MountTable:
    def __init__(self, pid: int) -> None:
        self._file = open(f"/proc/{pid}/mountinfo", "rb", buffering=0)  # noqa: SIM115
        self._poller = select.poll()
        self._poller.register(self._file, select.POLLPRI)

    def close(self) -> None:
        self._file.close()

    def if_changed(self) -> set[str] | None:
        """The mount points, unless they are the same as at the last call."""
        if not self._poller.poll(0):
            return None
        self._file.seek(0)
        points = (line.split(b" ")[4] for line in self._file.readall().split(b"\n") if line)
        return {os.fsdecode(_ESCAPE.sub(lambda code: bytes([int(code[1], 8)]), point)) for point in points}
