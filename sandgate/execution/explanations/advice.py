"""The narrowest way to a host path that will work if it is followed."""

import os
import shlex

from sandgate.base.folders import within
from sandgate.policy import Policy, grants
from sandgate.tmpshare import rules

ON_THE_HOST = "To reach the real one, with the user's consent: sandgate host --cmd COMMAND"
AGENTS_OWN = "the agent's own settings or its isolated worktree say so. Only the user can change that"


def for_path(path: str, policy: Policy, *, write: bool) -> str:
    """To write what the host does not have yet, its nearest folder is opened."""
    while write and not os.path.lexists(path):
        path = os.path.dirname(path)
    real = os.path.realpath(path)
    settings = path.startswith(f"{policy.folders.home}/.")
    programs = within(real, "/usr") and not within(real, "/usr/src")
    service = within(real, "/tmp") and not rules.may_enter(real.removeprefix("/tmp/"))
    # These could be opened, but the user is not to be led into it.
    if service or (write and (settings or programs)):
        return ON_THE_HOST
    if grants.refusal(path, policy.folders, policy.workspace, write=write or settings):
        return ON_THE_HOST
    return f"To open the real one: sandgate allow {shlex.quote(path)}{' --write' if write else ''}"
