"""Writes the three programs that people and agents start.

A console script takes twice as long as a bare interpreter; the two thin ones start Python with `-I -S`.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from sandgate.base import bootstrap, folders, safefs
from sandgate.base.folders import Folders, within
from sandgate.installer import preload

MARKER = "Written by `sandgate install`"
_CONSOLE_SCRIPT = re.compile(rb"^from sandgate\.(cli\.main|sandbox_exec) import main$", re.MULTILINE)
_LONGEST_SHEBANG = 127
_EXECUTOR, _HOOK = "sandgate.sandbox_exec", "sandgate.hooks.entry"

_BODY = """\
import sys
sys.path.insert(0, {parent!a})
try:
    from sandgate import thin
    {forget}
    thin.use_folders({pinned!a})
    from {module} import main
except ImportError as error:
    print(f"sandgate: stopped: {{error}}. Install Sandgate again" {advice!a}, file=sys.stderr)
    sys.exit({failure})
main({argument})
"""


def write(where: Folders, env: Mapping[str, str] | None = None) -> None:
    for module in (_EXECUTOR, _HOOK):
        preload.write(where, module)
    for path, text in contents(where, env).items():
        if not current(path, text):
            target = _target(path)
            with safefs.folder(target.parent.resolve(), create=0o755) as holder:
                safefs.write(target.name, holder, os.fsencode(text), mode=0o755)


def paths(where: Folders) -> tuple[Path, Path, Path]:
    return where.executor, where.hook, where.commands / "sandgate"


def contents(where: Folders, env: Mapping[str, str] | None = None) -> dict[Path, str]:
    """Given the installing user's `env`, they keep to these folders whatever XDG variables they meet."""
    pinned = {}
    if env is not None:
        values = (env.get("HOME") or where.home, where.state, where.data, where.config)
        names = (b"HOME", b"SANDGATE_STATE", b"SANDGATE_DATA", b"SANDGATE_CONFIG")
        pinned = dict(zip(names, map(os.fsencode, values), strict=True))
    parent = str(folders.PACKAGE.parent)

    def body(module: str, failure: int, *, thin: bool = True, advice: str = "") -> str:
        usual = _BODY.format(
            parent=parent,
            forget="pass" if bootstrap.holds_libraries(parent) and not thin else "del sys.path[0]",
            pinned=pinned,
            module=module,
            advice=advice,
            failure=failure,
            argument=ascii(sys.executable) if thin else "",
        )
        return preload.launcher(where, module, pinned, usual) if thin else usual

    executor, hook, command = paths(where)
    leftover = f", or remove the entries that name {hook.name} from the agent's settings"
    return {
        executor: _script(folders.base_python(), "-IS", body(_EXECUTOR, 125)),
        hook: _script(folders.base_python(), "-IS", body(_HOOK, 2, advice=leftover)),
        command: _script(sys.executable, "-IXutf8", body("sandgate.cli.main", 1, thin=False)),
    }


def current(path: Path, text: str) -> bool:
    return _head(path) == os.fsencode(text) and os.access(path, os.X_OK)


def fast(path: Path) -> bool:
    """Whether `path` is a launcher, and not the console script that a package manager makes."""
    return MARKER.encode() in _head(path)


def ours(path: Path) -> bool:
    return fast(path) or _CONSOLE_SCRIPT.search(_head(path)) is not None


def foreign(where: Folders) -> list[Path]:
    """What is in a launcher's place and is not Sandgate's. A dead link holds nothing to lose."""
    return [path for path in paths(where) if path.exists() and not ours(path)]


def managed(path: Path) -> bool:
    """Whether `path` is the link that pipx or uv made to this environment."""
    return path.is_symlink() and within(os.path.realpath(path), os.path.realpath(sys.prefix))


def installed_config(where: Folders) -> Path | None:
    """The config folder that the hook falls back on."""
    found = re.search(rb"b'SANDGATE_CONFIG': (b'[^'\\]*')", _head(where.hook))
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


def _head(path: Path) -> bytes:
    try:
        return safefs.read(os.path.realpath(path), limit=1 << 16)
    except OSError:
        return b""


def _script(python: str, options: str, body: str) -> str:
    heading = f"# {MARKER}, launcher format 1.\n"
    shebang = f"#!{python} {options}"
    if python.isprintable() and len(shebang.split()) == 2 and len(shebang.encode()) <= _LONGEST_SHEBANG:
        return f"{shebang}\n{heading}{body}"
    return f'#!/bin/sh\n{heading}exec {shlex.join([python, options, "-c", body])} "$@"\n'
