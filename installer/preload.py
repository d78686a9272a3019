"""A thin client's modules in one compiled file. Importing them one by one adds a twelfth to every call.

The file is only a cache: if it is missing, or the interpreter or a source has changed, it loads nothing and
the launcher imports them as usual.
"""

import marshal
import os
import sys
from pathlib import Path

from sandgate import folders, safefs
from sandgate.folders import Folders

_SHARED = ("sandgate", "sandgate.wire", "sandgate.thin")
_LOADER = """\
import posix
if sys.version == python and all(posix.stat(file)[6:9:2] == stamp for _, file, stamp, _ in modules):
    for name, file, _, code in modules:
        module = sys.modules[name] = type(sys)(name)
        module.__file__ = file
        parent, _, child = name.rpartition(".")
        if file.endswith("/__init__.py"):
            module.__path__ = [file.rpartition("/")[0]]
        if parent:
            setattr(sys.modules[parent], child, module)
        exec(code, module.__dict__)
"""
_USE = """\
try:
    import marshal
    loader, python, modules = marshal.loads(open({path!a}, "rb", 0).read())
    exec(loader)
except Exception:
    pass
"""


def folder(where: Folders) -> Path:
    return where.data / "preload"


def use(where: Folders, module: str) -> str:
    """The launcher's lines that load it."""
    return _USE.format(path=str(folder(where) / module))


def write(where: Folders, module: str) -> None:
    packages = [".".join(module.split(".")[:depth]) for depth in range(2, module.count(".") + 1)]
    modules = []
    for name in (*_SHARED, *packages, module):
        base = folders.PACKAGE.joinpath(*name.split(".")[1:])
        file = str(base / "__init__.py" if base.is_dir() else base.with_suffix(".py"))
        info = os.stat(file)
        code = compile(Path(file).read_bytes(), file, "exec", optimize=2)
        modules.append((name, file, (info.st_size, info[8]), code))
    data = marshal.dumps((compile(_LOADER, "preload", "exec"), sys.version, modules))
    with safefs.folder(folder(where).resolve(), create=0o755) as holder:
        safefs.write(module, holder, data, mode=0o644)
