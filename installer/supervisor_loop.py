"""Compiles the supervisor's short_way.c, proves it, and keeps it where a new sandbox finds it."""

import ctypes
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from sandgate.backends.local import supervisor, write_calls
from sandgate.backends.local.call_paths import CURRENT_FOLDER
from sandgate.backends.local.claim_writer import ClaimWriter
from sandgate.backends.local.compiled_loop import CompiledLoop
from sandgate.base import builds, safefs
from sandgate.base.folders import Folders
from sandgate.installer import compiler
from sandgate.protocol import claims


def install(where: Folders, env: Mapping[str, str]) -> None:
    """Raises NotCompiled."""
    if not (library := supervisor.library(where)).exists():
        builds.keep(library, build(where, env))


def build(where: Folders, env: Mapping[str, str], options: Sequence[str] = ("-O2", "-s")) -> bytes:
    return compiler.build(where, env, supervisor.SOURCE, (*options, "-shared", "-fPIC"), _prove)


def _prove(built: Path) -> None:
    """Show it calls as if this process had made them: it must claim a new name, and leave an old one."""
    number = next(number for number, call in write_calls.by_number().items() if call.name == "mkdirat")
    folder, began = built.parent, time.time_ns()
    with safefs.folder("/") as root, (folder / "claims").open("ab+") as file:
        try:
            loop = CompiledLoop(str(built), root)
        except AttributeError as error:
            raise ValueError(error) from None
        admitted = ClaimWriter("token", file.fileno(), str(folder), [])
        loop.remember(os.getsid(0), 1, bytes(folder), admitted, b"")
        for path in (built, folder / "new"):
            name = ctypes.create_string_buffer(bytes(path))
            loop.claim((0, os.getpid(), 0, number, 0, 0, CURRENT_FOLDER, ctypes.addressof(name), 0, 0, 0, 0))
        file.seek(0)
        found = [
            (*line[:2], began <= line[2] <= time.time_ns(), *line[3:]) for line in claims.parse(file.read())
        ]
    served = [(os.getpid(), (number, 1, (f"{folder}/new",)))]
    if found != [("token", f"{folder}/new", True, [], "", False)] or list(loop.served()) != served:
        raise ValueError("it claimed a trial call wrongly")
