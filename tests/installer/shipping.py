"""Copies of the project as users get it, and the libraries for installing them without a registry."""

import fcntl
import shutil
import subprocess
import sys
import tomllib

from tests.world import CHECKOUT, TOOLS

SHIPPED = ("sandgate", "hooks", "installer", "plugin", "sandbox_exec.py", "mcp_server.py")
SHIPPED += ("pyproject.toml", "README.md", "LICENSE")


def copy_checkout(target):
    target.mkdir()
    subprocess.run(
        ["cp", "-a", *(name for name in SHIPPED if (CHECKOUT / name).exists()), target],
        cwd=CHECKOUT,
        check=True,
    )
    for cache in list(target.rglob("__pycache__")):
        shutil.rmtree(cache)
    return target


def libraries(target, python=sys.executable):
    """Fills `target` with the wheels that an install needs. Returns the variables that make tools use it."""
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"], "pip"]
    tag = subprocess.check_output(
        [python, "-c", "import sys; print(sys.implementation.cache_tag)"], text=True
    )
    cache = TOOLS / f"wheels-{tag.strip()}"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "wanted", "a+") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        if (cache / "wanted").read_text() != repr(wanted):
            subprocess.run([python, "-m", "pip", "wheel", "-q", "-w", cache, *wanted], check=True)
            note.truncate(0)
            note.write(repr(wanted))
    shutil.copytree(cache, target)
    return {
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(target),
        "UV_CONFIG_FILE": str(_uv_settings(target)),
    }


def _uv_settings(wheels):
    file = wheels / "uv.toml"
    file.write_text(f'no-index = true\nfind-links = ["{wheels}"]\n')
    return file
