import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from sandgate.installer import launchers, native
from tests.installer import shipping
from tests.installer.test_doctor import examine
from tests.installer.test_install import succeed
from tests.world import CHECKOUT

pytestmark = pytest.mark.slow
PYTHON = os.path.realpath(sys.executable)
PIP, PIPX, UV = ((sys.executable, "-m", name) for name in ("pip", "pipx", "uv"))


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """The two sources to install from, and the variables that stand in for a registry."""
    root = tmp_path_factory.mktemp("shipped")
    env = shipping.libraries(root / "wheels")
    source = shipping.copy_checkout(root / "source")
    quiet = {"cwd": source, "check": True, "env": env | {"HOME": str(root), "PATH": os.defpath}}
    for step in ("init -q", "add -A", "-c user.name=T -c user.email=t@example.invalid commit -qm all"):
        subprocess.run(["git", *step.split()], **quiet)
    subprocess.run([sys.executable, "-m", "build", "--outdir", root / "dist"], capture_output=True, **quiet)
    return {"wheel": next(root.glob("dist/*.whl")), "git": f"git+file://{source}"}, env


def test_the_wheel_holds_one_package_with_all_of_the_plugin(shipped):
    names = zipfile.ZipFile(shipped[0]["wheel"]).namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == {"sandgate"}
    assert shipped[0]["wheel"].name.endswith("-py3-none-any.whl") and "sandgate/installer/launcher.c" in names
    plugin = [path for path in (CHECKOUT / "plugin").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert plugin and {f"sandgate/{path.relative_to(CHECKOUT)}" for path in plugin} <= set(names)
    page = [path for folder in ("static", "templates") for path in CHECKOUT.glob(f"sandgate/web/{folder}/*")]
    assert page and {str(path.relative_to(CHECKOUT)) for path in page} <= set(names)


@pytest.mark.parametrize(
    ("tool", "source"),
    [("pip", "git"), ("pip --user", "wheel"), ("pipx", "wheel"), ("uv", "wheel"), ("uv", "git")],
)
def test_each_tool_gives_the_same_fast_hook(user, shipped, tool, source):
    def run(*argv):
        result = user.run(*argv, env=shipped[1] | {"PIP_BREAK_SYSTEM_PACKAGES": "1"}, cwd=user.home)
        assert result.returncode == 0, result.stdout + result.stderr

    shutil.rmtree(user.home / ".local")
    wanted, first = shipped[0][source], user.folders.commands / "sandgate"
    if tool == "pip":
        run(PYTHON, "-m", "venv", "--without-pip", "venv")
        run(*PIP, "--python", "venv/bin/python", "install", wanted)
        first = user.home / "venv/bin/sandgate"
    elif tool == "pip --user":
        run(*PIP, "--python", PYTHON, "install", "--user", "--ignore-installed", wanted)
    elif tool == "pipx":
        run(*PIPX, "install", "--python", PYTHON, wanted)
    else:
        run(*UV, "tool", "install", "--python", PYTHON, wanted)
    run(first, "install", "--agent", "claude", "--agent", "opencode")

    for path in (user.folders.hook, user.folders.executor):
        data = path.read_bytes()
        assert native.is_compiled(data) and f"\0{PYTHON}\0".encode() in data and bytes(CHECKOUT) not in data
    found = examine(user)
    assert not found["failed"] and sum("ran contained" in line for line in found["ok"]) == 2
    succeed(user, "uninstall", "--all")
    if tool in ("pipx", "uv"):
        assert user.folders.executor.is_symlink()
        run(*(PIPX if tool == "pipx" else (*UV, "tool")), "uninstall", "sandgate")
    assert not any(map(os.path.lexists, launchers.paths(user.folders)))
