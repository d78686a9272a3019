"""The first half of install.sh: builds a new environment beside any old one, with no library to help.

Nothing points to the new one until it is whole, so being killed here costs only disk space until next time.
"""

import argparse
import ast
import contextlib
import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import sandgate
from sandgate import __version__, thin
from sandgate.installer import packages

FOLDER = "environments"
EXTRAS_FILE = "sandgate-extras"
_SOURCES = ("pyproject.toml", "README.md", "LICENSE")
_REDIRECTING = ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_USER", "PIP_PYTHON", "PYTHONHOME", "PYTHONPATH")


class _Failed(Exception):
    pass


def main() -> None:
    checkout = Path(sandgate.__file__).parent.parent
    options = _options(checkout)
    data = Path(os.fsdecode(thin.own_folder(dict(os.environb), b"DATA"))).resolve()
    new = None
    try:
        os.umask(os.umask(0) | 0o022)  # Whoever can write these files decides what the hook does.
        (data / FOLDER).mkdir(parents=True, exist_ok=True)
        lock = _lock(data / FOLDER)
        new = Path(tempfile.mkdtemp(prefix=f"{__version__}-", dir=data / FOLDER))
        print(f"Building a private environment in {new}", flush=True)
        _build(checkout, new, _extras(data, options.extra), yes=options.yes)
    except (OSError, _Failed, KeyboardInterrupt) as error:
        if new is not None:
            shutil.rmtree(new, ignore_errors=True)
        sys.exit(f"sandgate: nothing was changed: {str(error) or 'interrupted'}")
    python = str(new / "bin/python")
    arguments = [f"--agent={name}" for name in options.agent] + ["--yes"] * options.yes
    arguments += ["--force"] * options.force
    os.set_inheritable(lock, True)
    os.execv(python, [python, "-I", "-Xutf8", "-m", "sandgate.cli.finish_install", *arguments])


def _agent_names(checkout: Path) -> list[str]:
    """The keys of `AGENTS`, from its source: importing it needs the libraries."""
    source = ast.parse((checkout / "hooks/agents/__init__.py").read_text("utf-8"))
    listing = next(node for node in ast.walk(source) if isinstance(node, ast.Dict))
    return sorted(ast.literal_eval(key) for key in listing.keys if key)


def _options(checkout: Path) -> argparse.Namespace:
    import tomllib

    agents = _agent_names(checkout)
    project = tomllib.loads((checkout / "pyproject.toml").read_text("utf-8"))["project"]
    extras = sorted(project["optional-dependencies"].keys() - {"dev"})
    parser = argparse.ArgumentParser(
        prog="install.sh", description="Set up Sandgate, or upgrade it, then prove it on a scratch project."
    )
    add = parser.add_argument
    add("--agent", action="append", default=[], choices=agents, help="this agent, not all that are found")
    add("--extra", action="append", default=[], choices=extras, help="also install this provider's SDK")
    add(
        "-y",
        "--yes",
        action="store_true",
        help="agree to system packages, an AppArmor profile or a container",
    )
    add("--force", action="store_true", help="replace other programs that have Sandgate's names")
    return parser.parse_args()


def _lock(folder: Path) -> int:
    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("Waiting for another install.sh to finish", flush=True)
        fcntl.flock(fd, fcntl.LOCK_EX)
    return fd


def _extras(data: Path, asked: list[str]) -> list[str]:
    """An upgrade keeps those that were asked for before."""
    with contextlib.suppress(OSError):
        asked = asked + (data / "current" / EXTRAS_FILE).read_text().split()
    return sorted(set(asked))


def _build(checkout: Path, new: Path, extras: list[str], *, yes: bool) -> None:
    # Building writes into the source, and the checkout may be read-only. Links become copies.
    work = new / "building"
    shutil.copytree(
        checkout / "sandgate",
        work / "source/sandgate",
        ignore=lambda folder, names: [n for n in names if n == "__pycache__" or not Path(folder, n).exists()],
        copy_function=shutil.copyfile,
    )
    for folder, _, _ in os.walk(work):
        os.chmod(folder, 0o700)
    for name in _SOURCES:
        shutil.copyfile(checkout / name, work / "source" / name)
    pip = _pip(new, work, yes=yes)
    _run([*pip, "./source" + (f"[{','.join(extras)}]" if extras else "")], work, "installing the libraries")
    (new / EXTRAS_FILE).write_text(" ".join(extras))
    shutil.rmtree(work)


def _pip(new: Path, work: Path, *, yes: bool) -> list[str]:
    """Make the environment, and return the command that installs into it."""
    python = str(new / "bin/python")
    venv = [os.path.realpath(sys.executable), "-I", "-m", "venv", str(new)]
    install = ["install", "--quiet", "--disable-pip-version-check", "--no-input", "--no-user", "--compile"]
    _run([*venv, "--without-pip"], work, "making the environment")
    # Giving the environment a pip of its own would take as long as all the rest.
    pip = [sys.executable, "-I", "-m", "pip", "--python", python]
    if not subprocess.run([*pip, "--version"], capture_output=True, cwd=work).returncode:
        return [*pip, *install]
    if not importlib.util.find_spec("ensurepip"):  # Debian keeps it in a package of its own.
        if uv := shutil.which("uv"):
            return [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", python]
        package = f"python3.{sys.version_info.minor}-venv"
        if not packages.install(package, yes=yes):
            raise _Failed(f"{sys.executable} has no pip. {packages.advice(package)}, then try again")
    _run(venv, work, "making the environment")
    return [python, "-I", "-m", "pip", *install]


def _run(argv: list[str], work: Path, doing: str) -> None:
    env = {name: value for name, value in os.environ.items() if name not in _REDIRECTING}
    result = subprocess.run(argv, input=b"", capture_output=True, cwd=work, env=env | {"TMPDIR": str(work)})
    if result.returncode:
        last = (result.stdout + result.stderr).decode(errors="replace").splitlines()[-12:]
        print(*last, sep="\n", file=sys.stderr)
        raise _Failed(f"{doing} failed, as shown above. Check the network, pip's index and the free space")
