"""Codex."""

import json
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sandgate.base.folders import Folders
from sandgate.hooks.settings import dig
from sandgate.installer import findings, silencers
from sandgate.installer.agents import _codex_server, base
from sandgate.installer.findings import Finding, Subject
from sandgate.installer.parts import FilePart, JsonEntries, OwnFile
from sandgate.workspace import writable

TITLE = "Codex"
PROGRAMS: tuple[str, ...] = ("codex",)
READS_BOM = False
_TRUST = "Start codex, type /hooks, and trust Sandgate's three"
NEXT_STEP = f"Codex skips a hook until you trust it. {_TRUST}."


def folder(env: Mapping[str, str], home: Path) -> Path:
    return base.folder_from(env, "CODEX_HOME", home / ".codex")


def parts(site: base.Site, folders: Folders) -> list[FilePart]:
    settings = site.project / ".codex" if site.project else site.folder
    file = settings / "hooks.json"
    command = base.hook_command(site, folders, file)
    marker = "# Written by `sandgate install`"
    pattern = json.dumps([str(folders.executor), "--routed"], ensure_ascii=False)
    rule = (
        f"{marker}: Codex's own sandbox would keep a routed command from reaching Sandgate's.\n"
        f'prefix_rule(pattern={pattern}, decision="allow")\n'
    )
    return [
        JsonEntries(file, base.grouped_hooks("PreToolUse", "Bash", command, onFailure="block")),
        OwnFile(settings / "rules/sandgate.rules", rule, marker),
    ]


def call(command: str, cwd: Path) -> dict[str, Any]:
    return base.tool_call("PreToolUse", "Bash", command, cwd)


def silenced(site: base.Site, subject: Subject) -> Iterator[Finding]:
    file = parts(site, subject.folders)[0].path
    others = [
        site.folder / "hooks.json",
        *([subject.workspace / ".codex/hooks.json"] if subject.workspace else []),
    ]
    yield from silencers.rivals(others, "PreToolUse", "Bash", subject)
    config = site.folder / "config.toml"
    try:
        settings = tomllib.loads(config.read_text("utf-8-sig"))
    except (OSError, ValueError):
        settings = {}
    for name in ("hooks", "codex_hooks"):
        if dig(settings, "features", name) is False:
            yield findings.failed(
                f"features.{name} = false in {config} switches the hook off", "Remove that setting"
            )
            return
    program = writable.find_program("codex", subject.env, subject.folders)
    env = {**subject.env, "CODEX_HOME": str(site.folder)}
    listed = program and _codex_server.list_hooks(program, env, subject.workspace or subject.folders.home)
    if not listed:
        # Without Codex to ask, a missing record still tells. Whether one is up to date, only Codex knows.
        state = dig(settings, "hooks", "state") or {}
        if not any(
            key.startswith(f"{file}:pre_tool_use:") and dig(state, key, "trusted_hash") for key in state
        ):
            yield findings.failed("Codex has not been told to trust the hook, so it skips it", _TRUST)
        return
    ours = [
        hook
        for hook in listed.get("hooks", [])
        if hook.get("eventName") == "preToolUse" and base.is_our_hook(hook)
    ]
    if not ours:
        why = (
            "; ".join(map(str, listed.get("warnings", []) + listed.get("errors", []))) or "it gives no reason"
        )
        fix = "Correct the file" + ", or trust the project in Codex" * bool(site.project)
        yield findings.failed(f"Codex does not load the hook from {file}: {why}", fix)
    elif not any(hook.get("trustStatus") in ("trusted", "managed") for hook in ours):
        yield findings.failed(f"Codex skips the hook, which is {ours[0].get('trustStatus')}", _TRUST)
    elif not any(hook.get("enabled") for hook in ours):
        yield findings.failed("the hook is disabled in Codex", "Start codex, type /hooks, and enable it")
