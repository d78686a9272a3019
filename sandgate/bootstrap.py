"""Command lines that start one of Sandgate's programs in a new interpreter."""

# The package is loaded by its path, because the folder around it may be a workspace.
_PROGRAM = (
    "import sys;sys.path.insert(0,sys.argv.pop(1));import sandgate;del sys.path[0];from {} import main;main()"
)


def command(python: str, package_parent: str, module: str, *, site: bool = False) -> list[str]:
    return [python, "-I" if site else "-IS", "-Xutf8", "-c", _PROGRAM.format(module), package_parent]
