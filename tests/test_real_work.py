"""Real toolchains, through the hook."""

import os
import shutil

import pytest

from tests import registry as registries
from tests.world import TOOLS

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]
CONDA = TOOLS / "toolchains"


@pytest.fixture
def registry(world):
    with registries.serve() as server:
        world.configure(f'[network]\nallow = ["127.0.0.1:{server.server_port}"]\n')
        world.write(world.home / ".config/pip/pip.conf", f"[global]\nindex-url = {server.url}/simple\n")
        world.write(world.home / ".config/uv/uv.toml", f'index-url = "{server.url}/simple"\n')
        world.write(
            world.home / ".npmrc", f"registry={server.url}/npm/\naudit=false\nupdate-notifier=false\n"
        )
        world.env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_EXTRA_INDEX_URL": f"{server.url}/simple"}
        yield server


def work(world, command):
    result = world.through_hook(command)
    assert result.returncode == 0 and "sandgate:" not in result.stderr, result.stderr
    return result.stdout


def use(world, *folders):
    world.env["PATH"] = ":".join([*map(str, folders), world.env["PATH"]])


def snapshot(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def cached_in_the_next_sandbox(world, registry, command):
    """Run `command` in two sandboxes: the second must download nothing."""
    assert work(world, command).endswith("demo\n")
    assert registry.requests
    world.sandgate("stop", "--all")
    registry.requests.clear()
    assert work(world, command).endswith("demo\n")
    assert [path for path in registry.requests if path.startswith("/files") or path.endswith(".zip")] == []


def test_pip_in_a_virtual_environment(world, registry):
    work(world, "python3 -m venv .venv")
    # pip caches only what comes from a trusted host.
    install = ".venv/bin/pip install -q --trusted-host 127.0.0.1 --force-reinstall demo && .venv/bin/demo"
    cached_in_the_next_sandbox(world, registry, install)
    assert world.run(world.project / ".venv/bin/demo").stdout == "demo\n"


@pytest.mark.parametrize("place", [".pyenv/versions/3", "miniforge3", ".local/share/mise/installs/python/3"])
def test_pip_with_a_managed_python_leaves_the_real_one_alone(world, registry, place):
    prefix = world.home / place
    shutil.copytree(
        CONDA, prefix, symlinks=True, ignore=shutil.ignore_patterns("uv", "mise", "share", "test")
    )
    use(world, prefix / "bin")
    before = snapshot(prefix)
    assert work(world, "python -m pip install -q demo && demo") == "demo\n"
    world.sandgate("stop", "--all")
    assert work(world, "command -v demo") == f"{prefix}/bin/demo\n"
    assert snapshot(prefix) == before


def test_the_pip_option_and_its_index_setting(world, registry):
    (world.home / ".config/pip/pip.conf").unlink()
    del world.env["PIP_EXTRA_INDEX_URL"]
    with open(world.folders.config_file, "a") as config:
        config.write(f'[sandbox]\npip_index = "{registry.url}/simple"\n')
    use(world, CONDA / "bin")
    requirement = "demo[extra] >=1, <2 ; python_version >= '3'"
    result = world.exec("--pip", requirement, "--code", "import demo; demo.main()")
    assert (result.returncode, result.stdout) == (0, "demo\n"), result.stderr
    result = world.exec("--pip", "demo>5", "-c", "touch ran")
    assert result.returncode == 125 and not (world.project / "ran").exists()


def test_uv(world, registry):
    shutil.copy(CONDA / "bin/uv", world.folders.commands)
    world.write(
        world.project / "pyproject.toml", '[project]\nname = "p"\nversion = "1"\ndependencies = ["demo"]\n'
    )
    cached_in_the_next_sandbox(world, registry, "rm -rf .venv; uv run -q demo")
    assert "hardlink" not in world.through_hook("rm -rf .venv; uv sync").stderr


def test_mise_runs_the_tool_that_the_user_chose(world):
    shutil.copy(CONDA / "bin/mise", world.folders.commands)
    world.write(
        world.home / ".local/share/mise/installs/node/1.0.0/bin/node", "#!/bin/sh\necho chosen", 0o755
    )
    world.write(world.home / ".config/mise/config.toml", '[tools]\nnode = "1.0.0"\n')
    world.env |= {"MISE_OFFLINE": "1", "LD_LIBRARY_PATH": str(CONDA / "lib"), "CONDA_PREFIX": str(CONDA)}
    assert work(world, "mise exec -- node") == "chosen\n"


def test_npm_in_a_project_and_globally_under_nvm(world, registry):
    prefix = world.home / ".nvm/versions/node/v1"
    (prefix / "lib").mkdir(parents=True)
    (prefix / "bin").mkdir()
    use(world, prefix / "bin")
    world.write(
        world.project / "package.json", '{"scripts": {"test": "demo"}, "dependencies": {"demo": "1"}}'
    )
    cached_in_the_next_sandbox(world, registry, "rm -rf node_modules; npm install && npm test")
    assert work(world, f"npm install --silent --global --prefix {prefix} demo && demo") == "demo\n"
    assert os.listdir(prefix / "bin") == []


def test_pnpm_takes_turns_with_the_users_and_leaves_no_store_in_the_workspace(world, registry):
    use(world, TOOLS / "pnpm/node_modules/.bin")
    world.write(world.project / "package.json", "{}")
    assert work(world, "pnpm add demo && pnpm exec demo").endswith("demo\n")
    assert set(os.listdir(world.project)) == {".git", "node_modules", "package.json", "pnpm-lock.yaml"}
    result = world.run("pnpm", "add", "--save-dev", "other@npm:demo")
    assert result.returncode == 0, result.stdout + result.stderr
    work(world, "pnpm remove other")


def test_cargo(world, registry):
    use(world, TOOLS / "rust/bin")
    world.write(
        world.home / ".cargo/config.toml",
        f'[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+{registry.url}/cargo/"\n',
    )
    manifest = '[package]\nname = "p"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\ndemo = "1"\n'
    world.write(world.project / "Cargo.toml", manifest)
    world.write(world.project / "src/main.rs", 'fn main() { println!("{}", demo::NAME); }')
    cached_in_the_next_sandbox(world, registry, "rm -rf target; cargo run -q")
    assert os.listdir(world.home / ".cargo") == ["config.toml"]


def test_go(world, registry):
    world.write(world.home / ".config/go/env", f"GOPROXY={registry.url}/go\nGOSUMDB=off\nGOFLAGS=-mod=mod\n")
    world.write(world.project / "go.mod", "module p\ngo 1.19\nrequire example.invalid/demo v1.0.0\n")
    source = 'package main\nimport ("fmt"; "example.invalid/demo")\nfunc main() { fmt.Println(demo.Name) }\n'
    world.write(world.project / "main.go", source)
    cached_in_the_next_sandbox(world, registry, "go run .")


def test_headless_chromium(world):
    world.write(world.project / "page.html", "<script>document.write('sum ' + 6 * 7)</script>")
    options = (
        "--headless --disable-gpu --disable-background-networking --disable-component-update --no-first-run"
    )
    options += " --no-sandbox" if os.geteuid() == 0 else ""
    assert "sum 42" in world.sh(f"chromium {options} --dump-dom page.html", "--network", "off").stdout
