"""A thin client's modules in one compiled file. Importing them one by one adds a twelfth to every call.

The file is only a cache: if it is missing, or the interpreter or a source has changed, it loads nothing and
the launcher imports them as usual.
"""

import marshal
import os
import stat
import sys
from pathlib import Path

from sandgate.base import folders, safefs
from sandgate.base.folders import Folders

_SHARED = ("sandgate", "sandgate.protocol", "sandgate.protocol.wire", "sandgate.thin")
_LOADER = """\
import posix, sys
if sys.version == {python!a} and all(posix.stat(file)[6:9:2] == stamp for file, stamp in {stamps!a}):
    for name, file, code in modules:
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = file
        parent, _, child = name.rpartition(".")
        if file.endswith("/__init__.py"):
            module.__path__ = [file.rpartition("/")[0]]
        if parent:
            setattr(sys.modules[parent], child, module)
        exec(code, module.__dict__)
    sys.modules["sandgate.thin"].use_folders(folders)
    module.main(python)
"""
# The usual way stands in a string, which costs nothing to compile unless it is needed.
_LAUNCHER = """\
import marshal, sys
folders, python = {pinned!a}, {python!a}
try:
    loader, modules = marshal.loads(open({path!a} + sys.implementation.cache_tag, "rb", 0).read())
    exec(loader)
except Exception:
    pass
exec({usual!a})
"""


def folder(where: Folders) -> Path:
    return where.data / "preload"


def launcher(where: Folders, module: str, pinned: dict[bytes, bytes], usual: str) -> str:
    """Code that runs the module's `main`, which never returns, or else runs `usual`."""
    return _LAUNCHER.format(
        path=f"{folder(where)}/{module}.", pinned=pinned, python=sys.executable, usual=usual
    )


def write(where: Folders, module: str) -> None:
    packages = [".".join(module.split(".")[:depth]) for depth in range(2, module.count(".") + 1)]
    modules, stamps = [], []
    for name in (*_SHARED, *packages, module):
        base = folders.PACKAGE.joinpath(*name.split(".")[1:])
        file = str(base / "__init__.py" if base.is_dir() else base.with_suffix(".py"))
        info = os.stat(file)
        code = compile(Path(file).read_bytes(), file, "exec", optimize=2)
        modules.append((name, file, code))
        stamps.append((file, (info.st_size, info[stat.ST_MTIME])))
    loader = compile(_LOADER.format(python=sys.version, stamps=stamps), "preload", "exec")
    data = marshal.dumps((loader, modules))
    with safefs.folder(folder(where).resolve(), create=0o755) as holder:
        safefs.write(f"{module}.{sys.implementation.cache_tag}", holder, data, mode=0o644)
