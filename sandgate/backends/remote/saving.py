"""Makes a snapshot of a running sandbox, without the secrets that Sandgate put into it.

Where a snapshot holds only files, the guest takes uploaded secret files off the disk meanwhile. Memory cannot
be cleaned, so where a snapshot holds that too, a sandbox that was ever given a secret is not saved. The
caller holds the lock of `Sync`, and no command is running.
"""

import contextlib
import os
import time

from sandgate.backends.remote import lease as leases
from sandgate.backends.remote import snapshots
from sandgate.backends.remote.caller import GuestCaller
from sandgate.backends.remote.provider import KINDS, SNAPSHOT_SECONDS, Unavailable
from sandgate.backends.remote.snapshots import SavedSandbox
from sandgate.backends.remote.sync import Sync
from sandgate.base.errors import ConfigError, SandgateError
from sandgate.base.folders import Folders


def label_prefix(folders: Folders) -> str:
    return f"sandgate-{leases.owner_label(folders)[leases.OWNER]}-"


def save(caller: GuestCaller, sync: Sync, *, name: str = "", recipe: str = "") -> SavedSandbox:
    """With a `recipe`, what the bootstrap wrote will come back from each sandbox that starts from it."""
    lease, policy = caller.lease, caller.lease.policy
    private = [(share.name, path) for share in sync.shares.values() for path in share.secrets_sent()]
    given = lease.state.secret or next((path for _, path in private), "")
    if given and KINDS[lease.name].snapshots == "memory":
        raise ConfigError(
            f"this sandbox was given a secret ({given}), and a snapshot on {lease.name} holds its memory. "
            "Reset the session, and save one that gets none"
        )
    label, extra = label_prefix(policy.folders) + os.urandom(4).hex(), policy.config.remote.request_seconds
    snapshots.expect_one(policy.folders)
    try:
        caller.ask("preserve", extra_seconds=extra, private=private, unsynced=bool(recipe))
        made = _snapshot(lease, label)
    finally:
        with contextlib.suppress(SandgateError):  # The guest also does this before it next uses the files.
            caller.ask("preserved")
    guest, workspace = lease.state.guest or lease.id, str(policy.workspace.root)
    saved = SavedSandbox(label, made, lease.name, workspace, name, recipe, guest, time.time())
    snapshots.add(policy.folders, saved)
    snapshots.delete_retired(policy, lease.ask)
    return saved


def _snapshot(lease: leases.Lease, label: str) -> str:
    try:
        return str(lease.ask_once("snapshot", lease.id, label, seconds=SNAPSHOT_SECONDS))
    except Unavailable:
        if found := lease.ask("snapshots").get(label):  # Only the answer was lost.
            return str(found)
        raise
