import json
import sys

import pytest

from tests.world import CHECKOUT

pytestmark = pytest.mark.sandbox
EXAMPLES = CHECKOUT / "examples"
MEDDLING_TEST = """
import os, unittest
class Test(unittest.TestCase):
    def test(self):
        os.remove("README")
        self.assertIn("DEPLOY_TOKEN", os.environ)
"""


def printed(world, name):
    result = world.run(sys.executable, EXAMPLES / name, env={"PYTHONPATH": str(CHECKOUT)})
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_untrusted_tests_leave_a_receipt_and_nothing_else(world):
    world.commit({"test_it.py": MEDDLING_TEST, "README": ""})
    receipt = world.root / "run.json"
    arguments = (EXAMPLES / "untrusted_tests.sh", world.project, receipt)
    result = world.run(*arguments, cwd=world.root, env={"DEPLOY_TOKEN": "dummy"})
    assert (result.returncode, "'DEPLOY_TOKEN' not found" in result.stderr) == (1, True), result.stderr
    fields = json.loads(receipt.read_text())
    assert (fields["state"], fields["exit_code"], "README" in fields["files_changed"]) == (
        "completed",
        1,
        True,
    )
    assert world.git("status", "--porcelain") == ""
    assert world.run(*arguments[:2], world.root / "next.json", "true").returncode == 0


def test_the_allowlist_runs_one_command_and_refuses_the_other(world):
    ran, refused, *artifact = printed(world, "strict_allowlist.py")
    assert ran.startswith("status 0: cut") and refused.startswith("refused: curl")
    assert artifact == ["docs", "pricing"]


@pytest.mark.slow
def test_the_analysis_gets_its_rows_from_the_host_tool(world):
    mean, refusal = printed(world, "mcp_analysis.py")
    assert mean == "150" and "must be one of north, south" in refusal
