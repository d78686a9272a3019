"""What `sandgate doctor` checks. A new check is one function and one line in `CHECKS`."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from sandgate import client
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import files
from sandgate.installer import (
    compiler,
    findings,
    history_check,
    hook_checks,
    launchers,
    machine,
    native,
    provider_check,
)
from sandgate.installer import trial as trials
from sandgate.installer.findings import CheckContext, Finding, failed, ok, warning
from sandgate.undo import gaps
from sandgate.workspace import journal, locate

_WALK_SECONDS = 10
_LEAST_FREE_BYTES = 200 << 20


def commands(context: CheckContext) -> Iterator[Finding]:
    where = context.folders
    faults = []
    for path in launchers.paths(where):
        if not os.access(path, os.X_OK):
            faults.append(failed(f"{path} is missing or cannot be run", "Run `sandgate install`"))
        elif not launchers.ours(path):
            faults.append(failed(f"{path} is not Sandgate's", "Run `sandgate install --force`"))
        elif not launchers.fast(path):
            faults.append(warning(f"{path} is a package manager's, and slower", "Run `sandgate install`"))
    yield from faults or [ok(f"sandgate and sandbox_exec are in {where.commands}")]
    if fix := launchers.path_fix(where, context.env):
        yield warning(f"{where.commands} is not on PATH", fix)


def launcher(context: CheckContext) -> Iterator[Finding]:
    where = context.folders
    both = [launchers.read(path) for path in (where.hook, where.executor)]
    compiled = list(filter(native.is_compiled, both))
    if not all(map(native.is_current, compiled)):
        detail = "the Python clients are in use, as the package has changed since the launcher was compiled"
        yield warning(detail, "Run `sandgate install`")
    elif compiled == both:
        yield ok("the compiled launcher is in use")
    else:
        try:
            way = f"`sandgate install` can build a faster launcher with {compiler.find(where, context.env)}"
        except compiler.NotCompiled as cause:
            way = str(cause)
        yield ok(f"the Python clients are in use: {way}")


def settings(context: CheckContext) -> Iterator[Finding]:
    file = context.folders.config_file
    yield ok(f"{file} is valid" if file.exists() else f"the defaults apply, as there is no {file}")
    if not context.config.routing.enabled:
        yield warning("Sandgate is off, so the hook leaves every command alone", "Run `sandgate on`")
    installed = launchers.installed_config(context.folders)
    if installed is not None and installed != context.folders.config:
        detail = f"an agent that is started without XDG_CONFIG_HOME reads the config in {installed}"
        yield warning(detail, "Run `sandgate install` from this shell")


def sandbox(context: CheckContext) -> Iterator[Finding]:
    trial, backend = context.trial, context.config.sandbox.backend
    if backend == "local" and (obstacle := machine.obstacle(context.env, context.folders)):
        vague = "`sandgate doctor` " in obstacle.fix
        fix = "Install bubblewrap again, or choose another backend" if vague else obstacle.fix
        yield failed(f"the local sandbox cannot start: {obstacle.cause}", fix)
        return
    trial.prove(context.folders.executor, backend)
    yield ok(f"{backend}: a command wrote to its workspace, and could not reach a canary outside")


def writers(context: CheckContext) -> Iterator[Finding]:
    trial, settings = context.trial, context.config.sandbox
    effect = "so a record for undo holds all that changed while its command ran, your edits included"
    if settings.backend != "local" or not context.config.undo.enabled:
        return
    if not settings.supervisor:
        yield warning(f"the supervisor is switched off, {effect}", "Set sandbox.supervisor = true")
    elif not trial.run([context.folders.executor, "--keep-alive", "-c", "true"]).returncode:
        found = [one for one in client.call("sessions") if one["workspace"] == str(trial.project)]
        if all(one["supervised"] for one in found):
            from sandgate.backends.local import supervisor  # It can be imported only on Linux.

            slower = (
                ". The supervisor has no compiled loop, which `sandgate install` builds with a C compiler"
            )
            built = supervisor.library(context.folders).exists()
            yield ok("the kernel tells undo which command wrote what" + ("" if built else slower))
        else:
            fix = "Run Sandgate outside the container or sandbox that holds or forbids a seccomp listener"
            yield warning(f"the supervisor cannot start here, {effect}", fix)


def limits(context: CheckContext) -> Iterator[Finding]:
    """The daemon's own cgroup decides what applies, so a running sandbox is asked."""
    trial, caps = context.trial, context.config.limits
    if context.config.sandbox.backend != "local":
        return
    if trial.run([context.folders.executor, "--keep-alive", "-c", "true"]).returncode:
        return  # The check of the sandbox has said why.
    sizes = {
        "memory": (caps.memory_mb, " MB"),
        "processes": (caps.processes, ""),
        "tmp": (caps.tmp_size_mb, " MB"),
    }
    for session in client.call("sessions"):
        if session["workspace"] == str(trial.project) and (methods := session.get("limits")):
            said = (
                f"{name} {size}{unit} by {methods[name]}" if size else f"{name} not capped"
                for name, (size, unit) in sizes.items()
            )
            yield ok(", ".join(said))
            return


def storage(context: CheckContext) -> Iterator[Finding]:
    state = context.folders.state
    free = shutil.disk_usage(state if state.exists() else context.folders.home).free
    if free < _LEAST_FREE_BYTES:
        yield warning(f"only {free >> 20} MB are free for the undo history in {state}", "Free some space")


def coverage(context: CheckContext) -> Iterator[Finding]:
    """What undo left out of this workspace's last snapshot."""
    if context.workspace is None or not context.config.undo.enabled:
        return
    report = gaps.report(journal.location(context.folders, context.workspace))
    for topic, text in report.warnings.items():
        detail, _, fix = text.rpartition(". ")
        if topic == "refusal":
            yield failed(
                f"at the last snapshot, commands had to be refused: {detail}", f"{fix}, or remove files"
            )
        else:
            yield warning(detail, fix)
    for cause, paths in report.shed.items():
        yield warning(f"undo no longer covers {gaps.some(paths)}: {gaps.reason(cause)}", gaps.fix(cause))
    for why, paths in report.by_rule.items():
        yield ok(f"undo does not cover {gaps.some(paths)}: {why}")


def hard_links(context: CheckContext) -> Iterator[Finding]:
    """A sandbox that writes to such a file changes it under its other names too."""
    if context.workspace is None:
        return
    unseen: dict[tuple[int, int], tuple[int, str]] = {}
    deadline, whole = time.monotonic() + _WALK_SECONDS, True
    for folder, _, names in os.walk(context.workspace):
        for name in names:
            with contextlib.suppress(OSError):
                info = os.lstat(path := os.path.join(folder, name))
                if stat.S_ISREG(info.st_mode) and info.st_nlink > 1:
                    left, first = unseen.get((info.st_dev, info.st_ino), (info.st_nlink, path))
                    unseen[info.st_dev, info.st_ino] = (left - 1, first)
        if not (whole := time.monotonic() < deadline):
            break
    if shared := sorted(path for left, path in unseen.values() if left):
        example = os.path.relpath(shared[0], context.workspace)
        count = f"{example} is" if len(shared) == 1 else f"{len(shared)} files, such as {example}, are"
        yield warning(
            f"{count} hard-linked to outside the workspace, where a sandbox's writes would show too",
            "Replace them with copies: UV_LINK_MODE=copy for uv, package-import-method=copy for pnpm, "
            "--no-hardlinks for git clone",
        )
    else:
        part = "" if whole else f" in the part that {_WALK_SECONDS} seconds covered"
        yield ok(f"no file is hard-linked to outside {context.workspace}{part}")


CHECKS: dict[str, Callable[[CheckContext], Iterable[Finding]]] = {
    "config": settings,
    "commands": commands,
    "launcher": launcher,
    "provider": provider_check.provider,
    "sandbox": sandbox,
    "writers": writers,
    "limits": limits,
    "storage": storage,
    "coverage": coverage,
    "history": history_check.history,
    "workspace": hard_links,
}
"""A check that raises SandgateError or OSError has failed, and the others still run."""


def run(folders: Folders, env: Mapping[str, str], cwd: Path) -> Iterator[tuple[str, Finding]]:
    """Each finding with its check's name, as it is made."""
    workspace = locate.find(cwd, folders)
    root = workspace.root if workspace else None
    with contextlib.ExitStack() as stack:
        try:
            config = files.load(folders, root)
        except SandgateError as error:
            yield "config", findings.from_message(error)
            return  # Every command is refused until then, so the other checks would only repeat it.
        try:
            context = CheckContext(
                folders, env, root, config, stack.enter_context(trials.opened(folders, env))
            )
        except (SandgateError, OSError) as error:
            yield "storage", findings.from_message(f"cannot make a scratch project: {error}")
            return
        for name, check in CHECKS.items():
            try:
                yield from ((name, finding) for finding in check(context))
            except (SandgateError, OSError) as error:
                yield name, findings.from_message(error)
        yield from dict.fromkeys(hook_checks.hooks(context))
