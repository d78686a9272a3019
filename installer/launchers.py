"""Writes the three programs that people and agents start.

A console script takes twice as long as a bare interpreter; these start Python with `-I -S`.
"""

import os
import shlex
import sys
from pathlib import Path

from sandgate import bootstrap, folders, safefs
from sandgate.folders import Folders

MARKER = "Written by `sandgate install`, launcher format 1."
_LONGEST_SHEBANG = 127

_THIN = """\
import sys
sys.path.insert(0, {parent!a})
try:
    import sandgate
    del sys.path[0]
    from {module} import main
except ImportError as error:
    print("sandgate: the command was not run:", error, "- install Sandgate again", file=sys.stderr)
    sys.exit({failure})
main({python!a})
"""


def write(where: Folders) -> None:
    for path, text in contents(where).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with safefs.folder(path.parent.resolve()) as holder:
            safefs.write(path.name, holder, os.fsencode(text), mode=0o755)


def contents(where: Folders) -> dict[Path, str]:
    command = bootstrap.command(sys.executable, str(folders.PACKAGE.parent), "sandgate.cli.main", site=True)
    return {
        where.executor: _thin("sandgate.sandbox_exec", 125),
        where.hook: _thin("sandgate.hooks.entry", 2),
        where.commands / "sandgate": f'#!/bin/sh\n# {MARKER}\nexec {shlex.join(command)} "$@"\n',
    }


def _thin(module: str, failure: int) -> str:
    python = folders.base_python()
    body = _THIN.format(
        parent=str(folders.PACKAGE.parent), module=module, failure=failure, python=sys.executable
    )
    shebang = f"#!{python} -IS"
    if python.isascii() and len(shebang.split()) == 2 and len(shebang) <= _LONGEST_SHEBANG:
        return f"{shebang}\n# {MARKER}\n{body}"
    return f'#!/bin/sh\n# {MARKER}\nexec {shlex.join([python, "-IS", "-c", body])} "$@"\n'
