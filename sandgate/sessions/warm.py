"""`remote.warm`: sandboxes that are uploaded to and bootstrapped before any session wants them.

Each is kept by a session of its own that has no file and runs no command, so it is listed, stopped and ended
when idle as any other. One thread owns that session. A spare is claimed under the table's lock, and so only
once; its thread then lets go of the sandbox, and the new session takes it up as it would after a restart of
the daemon. Nothing comes back from a spare until then. Spares are made after a command, like its sandbox.
"""

import contextlib
import logging
import time
from dataclasses import replace

from sandgate.backends.remote import snapshots, tickets
from sandgate.backends.remote.provider import KINDS
from sandgate.backends.remote.sandbox import RemoteSandbox
from sandgate.base import threads
from sandgate.base.errors import SandgateError
from sandgate.policy import Policy
from sandgate.sessions import records
from sandgate.sessions.registry import Sessions
from sandgate.sessions.session import SandboxSession
from sandgate.sessions.spares import Spare

_LOOK_SECONDS = 1
_RETRY_SECONDS = 60


def take(session: SandboxSession, policy: Policy) -> None:
    """Give a session that has no sandbox a spare. One that is still being made is ahead of a new one."""
    table, folders = session.workspaces.spares, session.folders
    if not table.spares or session.id in table.spares or session.record.memory:
        return
    if tickets.read(folders, session.record.key):  # It has a sandbox to find again.
        return
    recipe = _recipe(policy)
    with table.lock:
        fitting = [(key, one) for key, one in table.spares.items() if not one.fate and one.recipe == recipe]
        if not fitting:
            return
        keeper, spare = max(fitting, key=lambda found: found[1].ready)
        spare.decide("claimed")
    spare.done.wait()
    key = records.key_of(keeper) or ""
    if spare.memory and (ticket := tickets.read(folders, key)):
        tickets.write(folders, session.record.key, ticket)
        tickets.remove(folders, key)
        session.record.memory.update(spare.memory)
        session.save()


def refill(known: Sessions, session: SandboxSession, policy: Policy) -> None:
    """Have `remote.warm` spares that would do for `policy`, and no others for its workspace."""
    table, wanted = known.workspaces.spares, policy.config.remote.warm
    if not (wanted or table.spares) or known.is_scratch(session):
        return
    place, recipe = (str(policy.workspace.root), session.record.backend), _recipe(policy)
    with table.lock:
        for key, spare in table.spares.items():
            if spare.place != place or spare.fate:
                continue
            if spare.recipe != recipe or not wanted:
                spare.decide("dismissed")
            elif keeper := known.loaded(key):
                keeper.last_used, wanted = time.time(), wanted - 1
        resting = place in table.failed and time.monotonic() - table.failed[place] < _RETRY_SECONDS
        if resting or known.workspaces.queues[session.record.backend].waiting():
            return
        for _ in range(wanted):
            held = contextlib.ExitStack()
            keeper = held.enter_context(known.passing(session.workspace, policy.env, session.record.backend))
            keeper.record.name, keeper.idle_seconds = "(warm)", session.idle_seconds
            spare = table.spares[keeper.id] = Spare(place, recipe)
            config = replace(policy.config, remote=replace(policy.config.remote, ports=()))
            own = replace(policy, session=keeper.id, source=None, config=config)
            threads.start(spare, _keep, spare, keeper, own, held)


def _keep(spare: Spare, keeper: SandboxSession, policy: Policy, held: contextlib.ExitStack) -> None:
    table = keeper.workspaces.spares
    try:
        with held:
            sandbox = keeper.ensure(policy)
            assert isinstance(sandbox, RemoteSandbox)
            sandbox.disposable = True
            if spare.fate != "dismissed":
                with sandbox.explained():
                    sandbox.bring_in_step()
                    sandbox.set_up()
            spare.ready = True
            while sandbox.alive() and not spare.decided.wait(_LOOK_SECONDS):
                pass
            if spare.fate == "claimed" and sandbox.alive():
                sandbox.disposable = False
                keeper.release()
                spare.memory = dict(keeper.record.memory)
    except (SandgateError, OSError) as error:
        if spare.fate != "dismissed":
            logging.warning("cannot make a warm sandbox: %s", error)
            table.failed[spare.place] = time.monotonic()
    finally:
        with table.lock:
            del table.spares[keeper.id]
        spare.done.set()


def _recipe(policy: Policy) -> object:
    """All that a sandbox has taken in by the end of its bootstrap, but for the workspace's other files."""
    config, kind = policy.config, KINDS[policy.config.sandbox.backend]
    names = (*kind.key_variables, *kind.url_variables, kind.template_variable, *config.sandbox.pass_env)
    saved = snapshots.usable(policy.folders, str(policy.workspace.root)) if policy.snapshot else []
    return (
        policy.workspace,
        config.sandbox.backend,
        config.sandbox.hide,
        config.network,
        policy.restrictions,
        replace(config.remote, warm=0, ports=()),
        [policy.env.get(name) for name in names],
        [one.label for one in saved if one.name == policy.snapshot],
        snapshots.lock_files_digest(policy),
    )
