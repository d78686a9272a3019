"""Offers the container backend to a user whose machine cannot start the local sandbox."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sandgate.backends.remote.credentials import Credentials
from sandgate.backends.remote.provider import Access
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.base.text import printable
from sandgate.config import files
from sandgate.config.remote import Remote
from sandgate.installer import packages
from sandgate.installer import trial as trials

IMAGE = "docker.io/library/python:3"


def accepted(cause: str, env: Mapping[str, str], folders: Folders, *, yes: bool) -> bool:
    """The config changes only after a command has run contained."""
    settings = files.load(folders).remote
    found = _working_engine(settings, env, folders)
    if found is None:
        return False
    name, access = found
    question = (
        f"The local sandbox cannot start: {cause}. {name} works here. "
        f"Run commands in containers of {access.template} instead, downloading it if need be? "
        "If not, the fix for the local one is shown."
    )
    if not packages.agreed(printable(question), yes=yes):
        return False

    def choose(document: Any) -> None:
        document.setdefault("sandbox", {})["backend"] = "container"
        container = document.setdefault("remote", {}).setdefault("container", {})
        container.update(engine=name, image=access.template)

    try:
        if not _answers(access, "image", "inspect", "--", access.template):
            _pull(access)
        with trials.opened(folders, env, choose) as trial:
            trial.prove(folders.executor, "container")
    except SandgateError as error:
        _say(f"sandgate: the backend was not changed: {error}")
        return False
    files.edit(folders, choose)
    _say(f"A command ran contained in {name}, so {folders.config_file} now names the container backend.")
    _say("  Commands get the image's tools, not yours. remote.container.image chooses another.")
    _say("  Restart any agent that is running: a session keeps the backend that it began with.")
    return True


def _working_engine(settings: Remote, env: Mapping[str, str], folders: Folders) -> tuple[str, Access] | None:
    """Being installed is not enough: rootless podman needs user namespaces too, and docker its daemon."""
    given = settings.container
    for name in [given.engine] if given.engine else ["podman", "docker"]:
        tried = replace(settings, container=replace(given, engine=name, image=given.image or IMAGE))
        with contextlib.suppress(SandgateError):
            access = Credentials("container", folders).access(tried, env)
            if _answers(access, "info"):
                return name, access
    return None


def _answers(access: Access, *arguments: str) -> bool:
    try:
        return _engine(access, *arguments, capture_output=True, timeout=access.request_seconds)
    except (OSError, subprocess.TimeoutExpired):
        return False


def _pull(access: Access) -> None:
    """In front of the user, since it can take minutes."""
    if not _engine(access, "pull", "--", access.template, stdout=sys.stderr):
        raise SandgateError(
            f"{os.path.basename(access.engine[0])} cannot download {access.template}. "
            "Check the network, or name an image with bash and Python in remote.container.image"
        )


def _engine(access: Access, *arguments: str, **options: Any) -> bool:
    argv = [*access.engine, *arguments]
    return not subprocess.run(argv, input=b"", cwd="/", env=dict(access.env), **options).returncode


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr)
