import hashlib
import json
import shutil

import jsonschema
import pytest

from sandgate.receipts import checking

pytestmark = pytest.mark.sandbox


def run(world, *arguments, path="r.json", **options):
    result = world.exec("--result-file", path, *arguments, **options)
    receipt = json.loads((world.project / path).read_text())
    jsonschema.validate(receipt, checking.schema())
    return result, receipt


def fault(world, path="r.json", *options):
    result = world.sandgate("verify", path, *options)
    assert result.returncode == 1, result.stdout
    return result.stderr


def test_a_receipt_holds_the_exact_streams_and_what_ran(world):
    world.commit({"old": "1", "kept": "2"})
    script = r"printf 'a\377\0'; printf b >&2; rm old; mkdir d; echo >d/new; exit 3"
    result, receipt = run(
        world, "--env", "A_TOKEN=hunter2", "--network", "off", "--", "sh", "-c", script, input=b""
    )
    assert (result.returncode, result.stdout, result.stderr) == (3, b"a\xff\0", b"b")
    assert (world.project / "r.json.stdout").read_bytes() == b"a\xff\0"
    assert receipt["stderr"] == {"bytes": 1, "sha256": hashlib.sha256(b"b").hexdigest()}
    assert (receipt["state"], receipt["exit_code"], receipt["argv"]) == ("completed", 3, ["sh", "-c", script])
    assert (receipt["backend"], receipt["runtime"]["runtime"], receipt["network"]) == (
        "local",
        "bubblewrap",
        "off",
    )
    assert receipt["files_changed"] == ["d/new", "old"]
    assert "A_TOKEN" in receipt["env_names"] and "hunter2" not in json.dumps(receipt)
    assert world.report("verify", "r.json")["receipt"] == receipt


def test_streams_that_the_caller_merged_stay_apart(world):
    world.run("sh", "-c", "sandbox_exec --result-file r.json -c 'echo out; echo err >&2' 2>&1")
    assert (world.project / "r.json.stdout").read_text() == "out\n"
    assert (world.project / "r.json.stderr").read_text() == "err\n"


def test_each_ending_has_its_state(world):
    world.configure("[sandbox]\ncopy_mb = 1\n")
    (world.project / "large").write_bytes(bytes(2 << 20))
    endings = [
        ("completed", 124, ["-c", "exit 124"]),
        ("timed_out", 124, ["--timeout", "0.1", "-c", "sleep 30"]),
        ("refused", 126, ["--only", "ls", "-c", "id"]),
        ("copy_rejected", 125, ["--copy", "-c", "true"]),
        ("internal_error", 125, ["--workspace", "/", "-c", "true"]),
        ("internal_error", 125, ["--backend", "none", "-c", "true"]),
    ]
    for number, (state, status, arguments) in enumerate(endings):
        result, receipt = run(world, *arguments, path=f"{number}.json")
        assert (receipt["state"], receipt["exit_code"], result.returncode) == (state, status, status)
        assert checking.verify(world.folders, world.project / f"{number}.json") == receipt


def test_an_unwritable_receipt_gives_125_only_after_success(world):
    _, first = run(world, "-c", "echo first")
    (world.project / "real").mkdir()
    (world.project / "link").symlink_to("real")
    (world.project / "s.json.stderr").symlink_to(world.home / "victim")
    for path in ("r.json", "link/r.json", "link/../t.json", "missing/r.json", "s.json"):
        result = world.sh("true", "--result-file", path)
        assert result.returncode == 125 and "no receipt was written" in result.stderr
    assert world.sh("exit 7", "--result-file", "r.json").returncode == 7
    assert checking.verify(world.folders, world.project / "r.json") == first
    assert not (world.home / "victim").exists() and not list((world.project / "real").iterdir())
    assert [path.name for path in world.project.glob("[st].json*")] == ["s.json.stderr"]


def test_a_command_cannot_pass_off_an_earlier_receipt_as_its_own(world):
    run(world, "-c", "true", path="good.json")
    replay = "for end in '' .stdout .stderr; do cp good.json$end r.json$end; done; exit 1"
    assert world.exec("--result-file", "r.json", "-c", replay).returncode == 1
    assert "another run" in fault(world)


def test_a_later_change_to_any_part_is_found(world):
    _, receipt = run(world, "-c", "echo no; exit 1")
    path = world.project / "r.json"
    text = path.read_text()
    for changed, finding in (
        (json.dumps(receipt | {"exit_code": 0}), "seal"),
        ('{"exit_code": 0,' + text[1:], "repeated"),
        (json.dumps(receipt | {"state": "fine"}), "not a receipt"),
    ):
        path.write_text(changed)
        assert finding in fault(world)
    path.write_text(text)
    (world.project / "r.json.stdout").write_text("ok\n")
    assert "r.json.stdout is not the output" in fault(world)


def test_a_receipt_can_be_moved_and_checked_without_its_key(world):
    (world.home / "out").mkdir()
    run(world, "-c", "true", path="../out/r.json")
    moved = (world.home / "out").rename(world.home / "moved") / "r.json"
    assert "is valid: completed, exit code 0" in world.sandgate("verify", moved).stdout
    shutil.rmtree(world.folders.state / "receipts")
    assert "--no-seal" in fault(world, moved)
    assert world.report("verify", "--no-seal", moved)["sealed"] is False
    assert json.loads(world.sandgate("verify", "--schema").stdout) == checking.schema()
