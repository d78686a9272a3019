"""What import-linter cannot say: it forbids libraries only by name."""

import json
import sys

import grimp
import pytest

from sandgate.base.folders import PACKAGE
from tests import payloads


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("sandgate", include_external_packages=True, cache_dir=None)


def libraries(graph, package):
    needed = graph.find_upstream_modules(package, as_package=True)
    parents = {name.rsplit(".", up)[0] for name in (package, *needed) for up in range(1, name.count(".") + 1)}
    needed = needed.union(*map(graph.find_upstream_modules, parents))
    return {name.partition(".")[0] for name in needed} - sys.stdlib_module_names - {"sandgate"}


@pytest.mark.parametrize("name", ["guest", "protocol", "thin", "wire", "sandbox_exec", "hook_client"])
def test_the_guest_and_the_thin_clients_need_no_library(graph, name):
    assert "tomlkit" in libraries(graph, "sandgate.cli")
    assert libraries(graph, f"sandgate.{name}") == set()


@pytest.mark.sandbox
def test_a_warm_call_imports_only_its_own_modules_and_those_written_in_c(world):
    def imported(*arguments, **options):
        result = world.run(sys.executable, "-IS", "-Ximporttime", *arguments, **options)
        assert result.returncode == 0, result.stderr
        return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}

    world.sh("true")
    payload = json.dumps(payloads.shell_call("claude", "make", world.project))
    used = imported(world.folders.hook, "claude", input=payload)
    used |= imported(world.folders.executor, "--keep-alive", "-c", "true")
    used = {name for name in used if name.partition(".")[0] != "sandgate"}
    assert {"_socket"} <= used - imported("-c", "pass") <= {"_socket", "select", *sys.builtin_module_names}


def test_the_commands_load_without_what_only_linux_has(world):
    code = "import os; vars(os).pop('O_PATH', None); import sandgate.cli.install, sandgate.cli.uninstall"
    result = world.run(sys.executable, "-c", code, cwd=PACKAGE.parent)
    assert result.returncode == 0, result.stderr
