"""Decides which requests get through, and gives every answer its protective headers.

The link holds a token in its fragment, which the page trades once for two secrets. One is a cookie that no
script can read. But browsers send a cookie to every port of its host, so a dev server would learn it. The
other is a key that the page keeps in its origin's storage, where the port counts, and sends in a header.
All but the public paths, which hold no data, need both. It runs on the event loop alone, and needs no lock.
"""

import os
import secrets
from collections.abc import Container

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandgate.network import tables
from sandgate.network.tables import SocketAddress

ADDRESS = "127.0.0.1"
_KEY_HEADER = "x-sandgate-key"
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class Admission:
    def __init__(self, app: ASGIApp, port: int, public: Container[str]) -> None:
        self._app, self._port, self._public = app, port, public
        self._token, self._cookie, self._key = (secrets.token_urlsafe(24) for _ in range(3))
        self._spent = False
        self._cookie_name = f"sandgate-{port}"
        self._host = ADDRESS if port == 80 else f"{ADDRESS}:{port}"
        self.link = f"http://{self._host}/#{self._token}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self._choose(Request(scope))(scope, receive, protected)

    def _choose(self, request: Request) -> ASGIApp:
        reads, own = request.method in ("GET", "HEAD"), f"http://{self._host}"
        if request.headers.get("host") != self._host:
            return PlainTextResponse(f"This page answers only at {own}", 403)
        if request.headers.get("origin", own if reads else None) != own:
            return PlainTextResponse("Requests from other pages are refused.", 403)
        if (request.method, request.scope["path"]) == ("POST", "/session"):
            return self._begin_session(request)
        if reads and request.scope["path"] in self._public:
            return self._app
        cookie, key = request.cookies.get(self._cookie_name, ""), request.headers.get(_KEY_HEADER, "")
        if _equal(cookie, self._cookie) and _equal(key, self._key):
            return self._app
        return PlainTextResponse("Open the link that `sandgate ui` printed.", 401)

    def _begin_session(self, request: Request) -> Response:
        if self._spent or not _equal(request.headers.get(_KEY_HEADER, ""), self._token):
            return PlainTextResponse("That link is used up. Start `sandgate ui` again for a new one.", 401)
        # Other users can read the link in the browser's command line. Root relays ports, as on WSL.
        client = SocketAddress(*request.scope["client"])
        if tables.peer_user(client, SocketAddress(ADDRESS, self._port)) not in (None, 0, os.geteuid()):
            return PlainTextResponse("That link is another user's.", 401)
        self._spent = True
        response = PlainTextResponse(self._key)
        response.set_cookie(self._cookie_name, self._cookie, httponly=True, samesite="strict")
        return response


def _equal(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
