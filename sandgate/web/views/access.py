"""The grants: hosts, paths, secrets, variables and push rules. Only names are ever read, never values."""

import hashlib

from sandgate import client
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import files
from sandgate.grants import Grant, naming, store
from sandgate.grants.store import Scope, StoredGrant
from sandgate.policy import allowing
from sandgate.web import projects
from sandgate.web.visit import Page, Visit, blaming

_FORMS = {"read": "path", "write": "path"}


def show(visit: Visit) -> Page:
    where, scopes = visit.folders, _scopes(visit.folders)
    labels = {holder: label for _, holder, label in scopes.values()}
    rows = [
        (_FORMS.get(one.grant.kind, one.grant.kind), _id(one), one, labels.get(one.holder, ""))
        for one in store.listed(where)
    ]
    return Page("access", {"rows": rows, "scopes": scopes, "mode": files.load(where).network.mode})


def act(visit: Visit) -> str:
    where = visit.folders
    if doomed := visit.text("remove"):
        for one in store.listed(where):
            if _id(one) == doomed:
                return allowing.remove(where, one)
        raise SandgateError("that grant is gone already")
    grant = _grant(visit)
    if not (chosen := _scopes(where).get(visit.text("scope"))):
        raise SandgateError("that project or session is gone. Choose another scope")
    return allowing.add(where, StoredGrant(grant, chosen[0], chosen[1]))


def _grant(visit: Visit) -> Grant:
    form = visit.text("form")
    text = visit.text(form)
    with blaming(form):
        if not text:
            raise SandgateError("this cannot be empty")
        if form == "host":
            return naming.host(text)
        if form == "path":
            if not text.startswith(("/", "~/")):
                raise SandgateError("start the path with / or ~/")
            return allowing.path(text, visit.folders, write=bool(visit.text("write")), checked=True)
        if form == "push":
            return naming.push(text)
        name = naming.variable(text)
    if form == "env":
        return Grant("env", name)
    with blaming("to"):
        return naming.secret(name, visit.text("to").replace(",", " ").split())


def _scopes(where: Folders) -> dict[str, tuple[Scope, str, str]]:
    """By the form's value, each with its holder and a label."""
    found: dict[str, tuple[Scope, str, str]] = {"always": ("always", "", "")}
    for project in projects.listed(where):
        found[f"project-{project.repository_key}"] = (
            "project",
            (folder := store.project_of(project)),
            folder,
        )
    for session in client.call("sessions") if client.daemon_running() else ():
        label = f"{session['owner']} {session['id'][:6]} in {session['workspace'].rpartition('/')[2]}"
        found[f"session-{session['id']}"] = ("session", session["id"], label)
    return found


def _id(one: StoredGrant) -> str:
    return hashlib.sha256(ascii((one.grant, one.scope, one.holder)).encode()).hexdigest()[:16]
