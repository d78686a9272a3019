"""Which folders outside the system hold the user's tools."""

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sandgate.backends.local import system
from sandgate.base.folders import Folders, within
from sandgate.workspace import locate, writable

REMADE = (
    ".cache/pypoetry/virtualenvs", ".local/share/virtualenvs", ".local/share/hatch/env", ".conda/envs",
    ".yarn/berry/cache",
)  # fmt: skip
"""Projects' environments and packages, which it is ordinary work to delete and make again."""
_IN_HOME = (
    ".pyenv", ".nvm", ".rustup", ".cargo/bin", ".volta", ".asdf", ".rbenv", ".nodenv", ".goenv", ".bun/bin",
    ".deno/bin", ".sdkman/candidates", "miniconda3", "anaconda3", "miniforge3", "mambaforge",
    ".local/share/mise", ".local/share/fnm", ".local/share/uv/python", ".local/share/uv/tools",
    ".local/share/pipx/venvs", ".local/share/pipx/shared", ".local/pipx/venvs", ".local/pipx/shared",
    ".local/lib/python3*", ".local/lib/node_modules", ".cache/ms-playwright", ".cache/puppeteer",
    *REMADE,
)  # fmt: skip
"""Only the parts that hold programs: `.cargo` and uv's folder have credentials beside them."""
VARIABLES = (
    "PYENV_ROOT", "NVM_DIR", "RUSTUP_HOME", "MISE_DATA_DIR", "ASDF_DATA_DIR", "UV_PYTHON_INSTALL_DIR",
    "VIRTUAL_ENV", "CONDA_PREFIX", "GOROOT", "JAVA_HOME", "PLAYWRIGHT_BROWSERS_PATH",
    "CLAUDE_CODE_EXECPATH",  # Claude Code's own program is its shell's `grep`, `find` and `rg`.
)  # fmt: skip
_WHOLE_PREFIX_MARKS = ("pyvenv.cfg", "conda-meta", "pkg/tool", "lib/node_modules", "lib/jvm.cfg", "Cellar")
_PREFIX_PARTS = ("bin", "lib", "lib64", "libexec", "include")
SETTINGS = (".npmrc", "etc/npmrc", "pip.conf", ".condarc")
"""Files in a toolchain that can hold a token."""


@dataclass
class Toolchains:
    paths: set[str] = field(default_factory=set)
    links: set[tuple[str, str]] = field(default_factory=set)


def find(
    env: Mapping[str, str], folders: Folders, git_hooks: str | None = None, pre_commit: str | None = None
) -> Toolchains:
    found = Toolchains()

    def admit(path: str) -> str | None:
        real = writable.trusted(path, folders)
        if real is None or not os.path.exists(real) or locate.unfit(Path(real), folders):
            return None
        found.links.update(writable.resolve(path)[1])
        return real

    home = str(folders.home)
    managed = [path for pattern in _IN_HOME for path in glob.glob(f"{glob.escape(home)}/{pattern}")]
    # Not its whole store, which also holds other projects' unstaged changes.
    managed += glob.glob(f"{glob.escape(pre_commit)}/repo*") if pre_commit else []
    found.paths.update(filter(None, map(admit, [*managed, *(env.get(name, "") for name in VARIABLES)])))
    for entry in filter(None, map(admit, [*env.get("PATH", "").split(":"), git_hooks or ""])):
        if within(entry, "/usr") or not os.path.isdir(entry) or writable.covers(found.paths, entry):
            continue
        for folder in _around(entry, home):
            found.paths.update(filter(None, [admit(folder)]))
        for program in filter(None, map(admit, _linked_programs(entry))):
            holder = os.path.dirname(program)
            places = _around(holder, home) if os.path.basename(holder) == "bin" else [program]
            found.paths.update(filter(None, map(admit, places)))
    found.paths = {
        path
        for path in found.paths
        if not writable.covers(found.paths, os.path.dirname(path)) and (not system.holds(path) or _own(path))
    }
    return found


def layered_in_system(path: str) -> bool:
    """Whether `path` may lie in a toolchain under /opt, to which a sandbox adds packages of its own."""
    return within(path, "/opt") and any(_own(str(folder)) for folder in (path, *Path(path).parents))


def _own(path: str) -> bool:
    """An environment under /opt that the user installs packages into."""
    marked = any(os.path.exists(f"{path}/{mark}") for mark in _WHOLE_PREFIX_MARKS)
    return within(path, "/opt") and marked and os.access(path, os.W_OK)


def _around(programs: str, home: str) -> list[str]:
    """A folder of programs, with what they need from beside it."""
    prefix, name = os.path.split(programs)
    if name == ".bin" and os.path.basename(prefix) == "node_modules":
        return [prefix]
    if name not in ("bin", "sbin", "condabin") or prefix in (home, f"{home}/.local"):
        return [programs]
    if any(os.path.exists(f"{prefix}/{mark}") for mark in _WHOLE_PREFIX_MARKS):
        return [programs, prefix]
    return [programs, *(f"{prefix}/{part}" for part in _PREFIX_PARTS)]


def _linked_programs(folder: str) -> Iterator[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and os.path.isfile(entry.path) and os.access(entry.path, os.X_OK):
                yield entry.path
