"""Runs a git revision, and writes what it stored and offered to releases/VERSION/.

usage: .venv/bin/python -m tests.compatibility.generate REVISION
"""

import contextlib
import json
import re
import runpy
import shutil
import subprocess
import sys

from tests.compatibility import archive, scenarios, surface
from tests.compatibility.archive import MADE_FROM, MADE_IN, RELEASES
from tests.world import CHECKOUT, World

# These describe running processes, or are taken in with their database.
_TRANSIENT = re.compile(r"/state/sandgate/(run|cgroups|scratch|homes/\w+/slot-\d+)(/|$)|\.sqlite-(wal|shm)$")
_INSTALLED = re.compile(r"/home/\.local/(bin|share|state/sandgate/(install|backups))(/|$)")
_MAIN = "import sys; sys.path.insert(0, sys.argv.pop(1)); from sandgate.cli.main import main; main()"


def main(revision):
    try:
        MADE_IN.mkdir(0o700)
    except FileExistsError:
        sys.exit(f"{MADE_IN} is in the way. Remove it, unless another run is using it")
    try:
        MADE_FROM.mkdir()
        tar = subprocess.run(["git", "archive", revision], cwd=CHECKOUT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", MADE_FROM], input=tar.stdout, check=True)
        version = runpy.run_path(str(MADE_FROM / "sandgate/__init__.py"))["__version__"]
        files = {f"{scenario.__name__}.toml": _fixture(scenario) for scenario in scenarios.ALL}
        with _user() as world:
            files["declared.txt"] = _lines(surface.declared(world, MADE_FROM))
        with _user() as world:
            files["observed.txt"] = _lines(surface.observed(world))
    finally:
        shutil.rmtree(MADE_IN)
    (RELEASES / version).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (RELEASES / version / name).write_text(text, "utf-8")
    print(f"Wrote {RELEASES / version}")


@contextlib.contextmanager
def _user():
    """A new user whose launchers are the release's."""
    world = World(MADE_IN)
    try:
        for sample in (world.project / ".git/hooks").glob("*.sample"):
            sample.unlink()
        world.configure(scenarios.SETTLED)
        scenarios.succeed(world.run(sys.executable, "-Ic", _MAIN, MADE_FROM, "install", "--agent=cursor"))
        scenarios.succeed(world.sandgate("uninstall"))
        assert str(MADE_FROM) in world.folders.hook.read_text()
        world.folders.config_file.unlink()
        shutil.rmtree(world.folders.state)
        yield world
    finally:
        world.close()
        archive.published(MADE_IN).unlink(missing_ok=True)
        subprocess.run(["chmod", "-R", "u+rwX", MADE_IN], check=True)  # An overlay's work folder has mode 0.
        for path in set(MADE_IN.iterdir()) - {MADE_FROM}:
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _fixture(scenario):
    print(scenario.__name__, flush=True)
    with _user() as world:
        told = world.write(MADE_IN / "told.json", json.dumps(scenario(world) or {}, indent=1) + "\n")
        world.close()
        paths = [told, world.home, *sorted(world.home.rglob("*")), archive.published(MADE_IN)]
        paths = [path for path in paths if path.exists() and not _TRANSIENT.search(str(path))]
        if scenario is not scenarios.install:
            paths = [path for path in paths if not _INSTALLED.search(str(path))]
        return archive.pack(paths)


def _lines(lines):
    return "".join(f"{line}\n" for line in sorted(lines))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
