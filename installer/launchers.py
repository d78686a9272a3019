"""Writes the three programs that people and agents start.

A console script takes twice as long as a bare interpreter; the two thin ones start Python with `-I -S`.
Given the compiled `program` of native.py, those two are copies of it, with the same Python code inside.
"""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from sandgate.base import bootstrap, folders, safefs
from sandgate.base.folders import Folders, within
from sandgate.installer import native

MARKER = "Written by `sandgate install`"
_CONSOLE_SCRIPT = re.compile(rb"^from sandgate\.(cli\.main|sandbox_exec) import main$", re.MULTILINE)
_LONGEST_SHEBANG = 127
_TAKE_OVER = "state = sys.argv.pop(1); state and thin.take_over(state)"
"""A launcher that has outlived its package passes no state, and so needs no more of it than a script does."""

_BODY = """\
import sys
{first}
sys.path.insert(0, {parent!a})
try:
    from sandgate import thin
    {forget}
    thin.use_folders({pinned!a})
    {take_over}
    from {module} import main
except ImportError as error:
    print(f"sandgate: stopped: {{error}}. Install Sandgate again" {advice!a}, file=sys.stderr)
    sys.exit({failure})
main({argument})
"""


def write(where: Folders, env: Mapping[str, str] | None = None, program: bytes | None = None) -> None:
    for path, data in contents(where, env, program).items():
        if not current(path, data):
            target = _target(path)
            with safefs.folder(target.parent.resolve(), create=0o755) as holder:
                safefs.write(target.name, holder, data, mode=0o755)
    shutil.rmtree(old_cache(where), ignore_errors=True)


def old_cache(where: Folders) -> Path:
    """The launchers of 0.1.0 keep their modules here, and also work without it."""
    return where.data / "preload"


def paths(where: Folders) -> tuple[Path, Path, Path]:
    return where.executor, where.hook, where.commands / "sandgate"


def contents(where: Folders, env: Mapping[str, str] | None, program: bytes | None) -> dict[Path, bytes]:
    """Given the installing user's `env`, they keep to these folders whatever XDG variables they meet."""
    pinned = {}
    if env is not None:
        values = (env.get("HOME") or where.home, where.state, where.data, where.config)
        pinned = dict(zip(native.PINNED, map(os.fsencode, values), strict=True))
    parent = str(folders.PACKAGE.parent)

    def body(
        module: str, failure: int, *, thin: bool = True, advice: str = "", take_over: str = "pass"
    ) -> str:
        return _BODY.format(
            # The thin clients make no cycles, so a collection among their imports would only take time.
            first="import gc; gc.disable()" if thin else "pass",
            parent=parent,
            forget="pass" if bootstrap.holds_libraries(parent) and not thin else "del sys.path[0]",
            pinned=pinned,
            take_over=take_over,
            module=module,
            advice=advice,
            failure=failure,
            argument=ascii(sys.executable) if thin else "",
        )

    def client(verb: str, module: str, failure: int, advice: str = "") -> bytes:
        code = f"# {MARKER}\n" + body(module, failure, advice=advice, take_over=_TAKE_OVER)
        compiled = program and native.filled(program, verb, code, pinned)
        return compiled or _script(folders.base_python(), "-IS", body(module, failure, advice=advice))

    executor, hook, command = paths(where)
    leftover = f", or remove the entries that name {hook.name} from the agent's settings"
    return {
        executor: client("exec", "sandgate.sandbox_exec", 125),
        hook: client("hook", "sandgate.hook_client", 2, leftover),
        command: _script(sys.executable, "-IXutf8", body("sandgate.cli.entry", 1, thin=False)),
    }


def current(path: Path, data: bytes) -> bool:
    return read(path) == data and os.access(path, os.X_OK)


def fast(path: Path) -> bool:
    """Whether `path` is a launcher, and not the console script that a package manager makes."""
    return MARKER.encode() in read(path)


def ours(path: Path) -> bool:
    return fast(path) or _CONSOLE_SCRIPT.search(read(path)) is not None


def foreign(where: Folders) -> list[Path]:
    """What is in a launcher's place and is not Sandgate's. A dead link holds nothing to lose."""
    return [path for path in paths(where) if path.exists() and not ours(path)]


def managed(path: Path) -> bool:
    """Whether `path` is the link that pipx or uv made to this environment."""
    return path.is_symlink() and within(os.path.realpath(path), os.path.realpath(sys.prefix))


def installed_config(where: Folders) -> Path | None:
    """The config folder that the hook falls back on."""
    found = re.search(rb"b'SANDGATE_CONFIG': (b'[^'\\]*')", read(where.hook))
    return Path(os.fsdecode(found[1][2:-1])) if found else None


def path_fix(where: Folders, env: Mapping[str, str]) -> str | None:
    """What to do, if the commands are not on PATH."""
    if os.path.realpath(where.commands) in map(os.path.realpath, filter(None, os.get_exec_path(env))):
        return None
    return 'Add this line to your shell\'s start-up file: export PATH="$HOME/.local/bin:$PATH"'


def _target(path: Path) -> Path:
    """pipx and uv upgrade and remove only through links of their own, so those stay."""
    real = Path(os.path.realpath(path))
    return real if managed(path) and ours(real) and os.access(real.parent, os.W_OK) else path


def read(path: Path) -> bytes:
    try:
        return safefs.read(os.path.realpath(path), limit=4 << 20)
    except OSError:
        return b""


def _script(python: str, options: str, body: str) -> bytes:
    heading = f"# {MARKER}, launcher format 1.\n"
    shebang = f"#!{python} {options}"
    if python.isprintable() and len(shebang.split()) == 2 and len(shebang.encode()) <= _LONGEST_SHEBANG:
        return os.fsencode(f"{shebang}\n{heading}{body}")
    return os.fsencode(f'#!/bin/sh\n{heading}exec {shlex.join([python, options, "-c", body])} "$@"\n')
