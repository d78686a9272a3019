"""Checks each agent's installed hook by running it as the agent would."""

import codecs
import contextlib
from collections.abc import Iterator
from pathlib import Path

from sandgate.base.errors import SandgateError
from sandgate.base.folders import within
from sandgate.base.text import printable
from sandgate.hooks.agents import AGENTS
from sandgate.hooks.files import Site, hook_command
from sandgate.hooks.protocol import Caller, HookEvent
from sandgate.installer import edits, findings, sites
from sandgate.installer import trial as trials
from sandgate.installer.findings import CheckContext, Finding
from sandgate.installer.inspection import SettingsInspector
from sandgate.installer.parts import FilePart, Unusable
from sandgate.routing import allow_rules


def hooks(context: CheckContext) -> Iterator[tuple[str, Finding]]:
    """Yields the agent's name with each finding."""
    folders, env = context.folders, context.env
    known = [site for site in sites.remembered(folders) if site.project in (None, context.workspace)]
    usual = [site for root in (None, context.workspace) for site in sites.of(AGENTS, env, folders, root)]
    installed = [
        site for site in dict.fromkeys(known + usual) if site in known or sites.has_entries(site, folders)
    ]
    for site in installed:
        for finding in _examine(site, context):
            yield site.agent, finding
    without_hook = [
        site
        for site in sites.of(sites.present(env, folders), env, folders, None)
        if not any((site.agent, site.folder) == (other.agent, other.folder) for other in installed)
    ]
    with_plugin = [site for site in without_hook if sites.has_plugin(site)]
    # Leaving an agent out is a choice. With no hook at all, nothing is protected.
    hooked = {site.agent for site in installed + with_plugin}
    left_out = [site for site in without_hook if hooked and site.agent not in hooked]
    if left_out:
        titles = ", ".join(AGENTS[site.agent].TITLE for site in left_out)
        yield "agents", findings.ok(f"not routed: {titles}. `sandgate install --agent NAME` adds one")
    for site in (site for site in without_hook if site not in left_out):
        if site in with_plugin:
            yield site.agent, _try(site, context, "the plugin's hook")
            yield from ((site.agent, found) for found in _problems(site, context))
            continue
        report = findings.warning if hooked else findings.failed
        yield site.agent, report(f"no hook is installed in {site.folder}", _reinstall(site))
    if not installed and not without_hook:
        yield "agents", findings.warning("no agent was found", "Run `sandgate install --agent NAME`")


def _examine(site: Site, context: CheckContext) -> Iterator[Finding]:
    parts = sites.hook_parts(site, context.folders)
    faults = [fault for part in parts if (fault := _fault(part, site))]
    yield from faults
    # Only the command that Sandgate would write is ever run: a project's file may be anyone's.
    if not faults:
        yield _try(site, context, f"the hook in {parts[0].path}")
    yield from _problems(site, context)


def _problems(site: Site, context: CheckContext) -> Iterator[Finding]:
    """The trial is on a scratch project, so it does not meet the files of the one that the user is in."""
    for problem in AGENTS[site.agent].problems(site, SettingsInspector(context)):
        report = findings.failed if problem.certain else findings.warning
        yield report(problem.detail, problem.fix)
    yield from _ways_out(site, context)
    if (root := context.workspace) is None:
        return
    event, caller = (
        HookEvent("shell", cwd=root, project=root),
        Caller(context.env, root, context.folders.home),
    )
    for source in AGENTS[site.agent].sources(event, caller):
        try:
            if within(source.path, root) and (data := edits.read(Path(source.path))) is not None:
                source.parse(data.decode("utf-8-sig"))
        except (SandgateError, ValueError, SyntaxError, RecursionError) as error:
            detail = f"the hook blocks every command here, as it cannot read {source.path}: {error}"
            yield findings.failed(detail, "Correct the file")


def _ways_out(site: Site, context: CheckContext) -> Iterator[Finding]:
    """The user's allow rules that let a command run on the host with no prompt."""
    root = context.workspace or context.folders.home
    event = HookEvent("shell", cwd=root, project=root)
    for source in AGENTS[site.agent].sources(event, Caller(context.env, root, context.folders.home)):
        # The other checks report a file that cannot be read.
        with contextlib.suppress(SandgateError, ValueError, SyntaxError, RecursionError):
            data = edits.read(Path(source.path))
            for pattern in dict.fromkeys(source.parse(data.decode("utf-8-sig")).allow) if data else ():
                if effect := allow_rules.way_out(pattern):
                    yield findings.warning(
                        f"the allow rule `{printable(pattern)}` in {source.path} lets a command run outside "
                        f"the sandbox unasked: it {effect}",
                        "Remove or narrow the rule, unless you want that",
                    )


def ignored_for_bom(path: Path, site: Site) -> Finding | None:
    if AGENTS[site.agent].READS_BOM or not (edits.read(path) or b"").startswith(codecs.BOM_UTF8):
        return None
    detail = f"{path} starts with a byte order mark, so {AGENTS[site.agent].TITLE} does not read it"
    return findings.failed(detail, "Save it as UTF-8 without BOM")


def _fault(part: FilePart, site: Site) -> Finding | None:
    try:
        data = edits.read(part.path)
        if data is not None and part.complete(edits.decode(data)):
            return ignored_for_bom(part.path, site)
    except Unusable as error:
        return findings.failed(f"the agent cannot read {part.path}: {error}", "Correct the file")
    except SandgateError as error:
        return findings.from_message(error)
    return findings.failed(f"Sandgate's entries in {part.path} are missing or changed", _reinstall(site))


def _try(site: Site, context: CheckContext, name: str) -> Finding:
    agent, trial = AGENTS[site.agent], context.trial
    hook = hook_command(site, context.folders, sites.hook_parts(site, context.folders)[0].path)
    proof = trial.project / f"ran-{site.agent}"
    proof.unlink(missing_ok=True)
    try:
        reply = trial.ask(hook, agent, f"touch {proof.name}; {trial.escape_attempt}")
    except SandgateError as error:
        return findings.from_message(f"{name} blocks every command: {error}")
    if reply.permission == "deny":
        return findings.warning(f"{name} answers, but refused the trial: {reply.reason}", "Check that rule")
    if reply.command is None:
        return findings.failed(f"{name} let a risky command through", _reinstall(site))
    result = trial.shell(reply.command)
    if not trial.contained(result):
        return findings.failed(f"{name} wrote a command that was not contained", _reinstall(site))
    if result.returncode:
        return findings.from_message(f"{name} wrote a command that failed: {trials.last_error(result)}")
    if not proof.exists():
        return findings.failed(f"{name} wrote a command that did nothing", _reinstall(site))
    return findings.ok(f"{name} rewrote a risky command, which ran contained")


def _reinstall(site: Site) -> str:
    return f"Run `sandgate install --agent {site.agent}{' --project' * bool(site.project)}`"
