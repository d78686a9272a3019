import ast

from sandgate.base import threads
from sandgate.base.folders import PACKAGE


class Owner:
    def _fail(self, cause):
        raise ValueError(cause)


def test_a_failure_is_logged_under_the_name_of_the_owner(caplog):
    owner = Owner()
    threads.start(owner, owner._fail, "at once").join()
    threads.later(owner, 0, owner._fail, "delayed").join()
    assert caplog.messages == ["thread Owner.fail failed"] * 2
    assert [str(record.exc_info[1]) for record in caplog.records] == ["at once", "delayed"]


def test_no_other_module_starts_a_thread():
    starters = {
        str(path.relative_to(PACKAGE))
        for path in PACKAGE.rglob("*.py")
        if "threading" in (text := path.read_text())
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("Thread", "Timer")
    }
    assert starters == {"base/threads.py"}
