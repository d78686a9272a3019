"""The routes. A page's own address gives an empty shell, whose script fetches it from below `/view`."""

import contextlib
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, Response
from starlette.routing import Route

from sandgate import client
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.config import files
from sandgate.web import rendering
from sandgate.web.views import access, activity, diff, doctor, plan, sandboxes, waiting
from sandgate.web.visit import FieldError, Page, Visit


class View(NamedTuple):
    tab: str
    show: Callable[[Visit], Page]
    act: Callable[[Visit], str] | None = None
    """Returns what to tell the user."""


_VIEWS = {
    "/": View("/", activity.show),
    "/diff": View("/", diff.show),
    "/plan": View("/", plan.show),
    "/waiting": View("/waiting", waiting.show, waiting.act),
    "/access": View("/access", access.show, access.act),
    "/sandboxes": View("/sandboxes", sandboxes.show, sandboxes.act),
    "/probe": View("/sandboxes", doctor.probe),
    "/doctor": View("/sandboxes", doctor.show),
    "/status": View("", lambda _: Page("frame")),
}
_STATIC = Path(__file__).with_name("static")
_FILES = dict.fromkeys(_VIEWS, "shell.html") | {
    f"/static/{name}": name for name in ("page.css", "page.js", "icon.svg")
}
PUBLIC = frozenset(_FILES)


def build(folders: Folders) -> Starlette:
    routes = [Route(path, functools.partial(_file, name)) for path, name in _FILES.items()]
    routes += [
        Route(f"/view{path}", functools.partial(_answer, folders, view), methods=["GET", "POST"])
        for path, view in _VIEWS.items()
    ]
    return Starlette(routes=routes)


async def _file(name: str, request: Request) -> Response:
    return FileResponse(_STATIC / name)


async def _answer(folders: Folders, view: View, request: Request) -> Response:
    form = dict(parse_qsl((await request.body()).decode(errors="replace"), keep_blank_values=True))
    posted, polling = request.method == "POST", "x-sandgate-polling" in request.headers
    visit = Visit(folders, dict(request.query_params) | form, posted, polling)
    return await run_in_threadpool(_render, view, visit)


def _render(view: View, visit: Visit) -> Response:
    notice, problem, errors = "", "", {}
    try:
        notice = view.act(visit) if view.act and visit.posted else ""
    except FieldError as error:
        errors[error.name] = str(error)
    except (SandgateError, OSError) as error:
        problem = str(error)
    try:
        page = view.show(visit)
    except (SandgateError, OSError) as error:
        page, problem = Page("problem"), str(error)
    outcome = {
        "notice": notice,
        "problem": problem,
        "errors": errors,
        "typed": visit.fields if errors else {},
    }
    text = rendering.render(page.template, page.values | outcome | _status(visit) | {"tab": view.tab})
    return HTMLResponse(text, 422 if problem or errors else 200)


def _status(visit: Visit) -> dict[str, Any]:
    """What every page's header says. A part that fails is reported on the page that it belongs to."""
    status: dict[str, Any] = {"daemon": False, "enabled": True, "waiting": 0}
    with contextlib.suppress(SandgateError, OSError):
        status["daemon"] = client.daemon_running()
        status["enabled"] = files.load(visit.folders).routing.enabled
        status["waiting"] = waiting.count(visit)
    return status
