"""Sandgate from Python: the sessions, policy and undo of `sandbox_exec`, through the same daemon.

from sandgate.api import Session

with Session("path/to/project") as session:
    print(session.run("pytest -q", timeout=600).stdout.decode())
"""

from sandgate.api.job import Job, Result
from sandgate.api.session import Entry, FileError, Part, Session
from sandgate.api.undoing import Rewound, Turn, Undone
from sandgate.base.errors import Refused, SandgateError

__all__ = [
    "Entry",
    "FileError",
    "Job",
    "Part",
    "Refused",
    "Result",
    "Rewound",
    "SandgateError",
    "Session",
    "Turn",
    "Undone",
]
