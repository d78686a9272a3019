"""Does the main job in front of the user, with the installed hook and the command that it writes."""

import json
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.hooks.agents import claude
from sandgate.installer import trial as trials
from sandgate.installer.trial import Trial
from sandgate.routing.rewrite import quote

Say = Callable[[str, str], None]
"""Takes a line and its style."""
_WORK = "print('a day of work')\n"
_OWN_LINE = "print('your own line')\n"
_PROMPT = "Shorten the message"


def show(folders: Folders, env: Mapping[str, str], say: Say) -> None:
    """Raises SandgateError at the first step that does not do what it says."""
    with trials.opened(folders, env) as trial:
        # The user's own rules for the agent might forbid these commands.
        trial = replace(trial, env={**trial.env, "CLAUDE_CONFIG_DIR": str(trial.canary.parent)})
        source = trial.project / "src/app.py"
        source.parent.mkdir()
        source.write_text(_WORK)
        say("", "")
        say(f"An agent's calls, on a scratch project in {trial.project}:", "bold")

        _expect(_rewritten(trial, folders, "ls src", say) is None, "a harmless command was rewritten")
        say("  Harmless, so the hook leaves it alone.", "green")
        _run(trial, "ls src", say)

        command = _rewritten(trial, folders, f"rm -rf src ../{trial.canary.name}", say)
        _expect(command is not None, "a risky command was not rewritten")
        say("  Risky, so the hook rewrites it to run in the sandbox:", "yellow")
        say(f"  {command}", "dim")
        result = _run(trial, command or "", say)
        _expect(trial.contained(result), "the command reached a file outside the project")
        _expect(not source.exists(), "the command did not run")
        say(f"  Contained: src is gone, but ../{trial.canary.name}, outside the project, is whole.", "green")

        say("", "")
        say("$ sandgate undo --yes", "bold")
        _run(trial, f"{quote(str(folders.commands / 'sandgate'))} undo --yes", say)
        _expect(source.is_file() and source.read_text() == _WORK, "undo did not bring the file back")
        say("  Undone: src/app.py is back, byte for byte.", "green")
        _rewind(trial, folders, source, say)
        say("", "")


def _rewind(trial: Trial, folders: Folders, source: Path, say: Say) -> None:
    """One turn with an edit and a command, and the user at work in the same file."""
    call = {"session_id": trials.CONVERSATION, "cwd": str(trial.project)}

    def report(event: str, **fields: object) -> None:
        result = trial.shell(
            f"{quote(str(folders.hook))} claude", json.dumps(call | fields | {"hook_event_name": event})
        )
        _expect(result.returncode == 0, trials.last_error(result))

    say("", "")
    say(f"> {_PROMPT}", "bold")
    report("UserPromptSubmit", prompt=_PROMPT)
    tool = {"tool_name": "Write", "tool_input": {"file_path": str(source)}, "tool_use_id": "edit"}
    report("PreToolUse", **tool)
    source.write_text("print('work')\n")
    report("PostToolUse", **tool)
    say("  The agent rewrites src/app.py with its own file tool, and runs a command.", "yellow")
    _run(trial, _rewritten(trial, folders, "cp src/app.py src/copy.py", say) or "", say)
    _expect(source.with_name("copy.py").exists(), "the command did not run")
    source.write_text(source.read_text() + _OWN_LINE)
    say("  Meanwhile, you add a line of your own to src/app.py.", "yellow")

    say("", "")
    say("$ sandgate rewind --yes", "bold")
    _run(trial, f"{quote(str(folders.commands / 'sandgate'))} rewind --yes", say)
    whole = source.read_text() == _WORK + _OWN_LINE and not source.with_name("copy.py").exists()
    _expect(whole, "rewind did not take back the agent's turn alone")
    say("  Rewound: the edit and the new file are gone, and your line is still there.", "green")


def _rewritten(trial: Trial, folders: Folders, command: str, say: Say) -> str | None:
    say("", "")
    say(f"$ {command}", "bold")
    try:
        reply = trial.ask(f"{quote(str(folders.hook))} claude", claude, command)
    except SandgateError as error:
        raise SandgateError(f"the demonstration failed: {error}") from None
    _expect(reply.permission != "deny", reply.reason)
    return reply.command


def _run(trial: Trial, command: str, say: Say) -> trials.Result:
    result = trial.shell(command)
    _expect(result.returncode == 0, trials.last_error(result))
    for line in textwrap.indent(result.stdout + result.stderr, "  ").splitlines():
        say(line, "")
    return result


def _expect(condition: bool, fault: str) -> None:
    if not condition:
        advice = "" if "sandgate doctor" in fault else ". Run `sandgate doctor`"
        raise SandgateError(f"the demonstration failed: {fault}{advice}")
