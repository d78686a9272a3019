"""The running sandboxes, the switch, and the choice of backend."""

import contextlib

from sandgate import client
from sandgate.base import secrets
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import Config, files, schema
from sandgate.config.sandbox import BACKEND_NAMES
from sandgate.web import projects
from sandgate.web.visit import Page, Visit, blaming

_SETTINGS = dict.fromkeys(BACKEND_NAMES, ("url", "template")) | {"local": (), "container": ("image",)}
"""The keys of `[remote.NAME]` that the form has."""


def show(visit: Visit) -> Page:
    sessions = client.call("inspect") if client.daemon_running() else []
    config = files.load(visit.folders)
    settings = {
        name: {key: secrets.without_logins(_value(config, name, key)) for key in keys}
        for name, keys in _SETTINGS.items()
    }
    return Page(
        "sandboxes",
        {
            "sessions": sorted(sessions, key=lambda one: one["created"]),
            "backend": config.sandbox.backend,
            "settings": settings,
            "overriding": _overriding(visit.folders, config),
            "config_file": visit.folders.config_file,
        },
    )


def act(visit: Visit) -> str:
    match visit.text("action"):
        case "stop":
            stopped = client.call("stop", session=visit.text("id"))
            return "Stopped the sandbox." if stopped else "That sandbox had ended already."
        case "on" | "off" as state:
            files.put(visit.folders, {"routing.enabled": state == "on"})
            client.call("status")  # It is the daemon that tells the hook, so a hung one is replaced now.
            return f"Sandgate is {state}."
        case "backend":
            return _choose_backend(visit)
    raise SandgateError("that form is not known. Load the page again")


def _choose_backend(visit: Visit) -> str:
    name, config = visit.text("backend"), files.load(visit.folders)
    with blaming("backend"):
        schema.overlay(config, {"sandbox": {"backend": name}})
    values = {"sandbox.backend": name}
    for key in _SETTINGS[name]:
        with blaming(field := f"{name}-{key}"):
            schema.overlay(config, {"remote": {name: {key: visit.text(field)}}})
        if visit.text(field) != _value(config, name, key):
            values[f"remote.{name}.{key}"] = visit.text(field)
    files.put(visit.folders, values)
    return f"Saved. New sessions use {name}."


def _value(config: Config, backend: str, key: str) -> str:
    return str(getattr(getattr(config.remote, backend), key))


def _overriding(where: Folders, config: Config) -> list[str]:
    """The project files that set the switch or the backend otherwise."""
    found = []
    for project in projects.listed(where):
        with contextlib.suppress(SandgateError):
            there = files.load(where, project.root)
            if (there.routing.enabled, there.sandbox.backend) != (
                config.routing.enabled,
                config.sandbox.backend,
            ):
                found.append(f"{project.root}/{files.PROJECT_FILE}")
    return found
