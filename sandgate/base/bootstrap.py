"""Command lines that start one of Sandgate's programs in a new interpreter."""

# The package is loaded by its path, because the folder around it may be a workspace.
_PROGRAM = "import sys;sys.path.insert(0,sys.argv.pop(1));import sandgate;{}from {} import main;main()"


def command(python: str, package_parent: str, module: str, *, site: bool = False) -> list[str]:
    program = _PROGRAM.format("" if site and holds_libraries(package_parent) else "del sys.path[0];", module)
    return [python, "-I" if site else "-IS", "-Xutf8", "-c", program, package_parent]


def holds_libraries(package_parent: str) -> bool:
    """Such a folder stays on the path: `-I` leaves out the one that `pip install --user` fills."""
    return package_parent.endswith(("/site-packages", "/dist-packages"))
