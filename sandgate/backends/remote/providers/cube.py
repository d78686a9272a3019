"""CubeSandbox. It serves E2B's older routes, which the SDK has dropped, and runs E2B's envd inside.

Its own SDK neither streams output nor bounds its requests, so this speaks to both directly.
"""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from sandgate.backends.remote import provider
from sandgate.backends.remote.provider import Access, Egress, Gone, Labels, Unavailable
from sandgate.backends.remote.providers.http import Http, Refusal
from sandgate.base.errors import SandgateError
from sandgate.guest.remote import protocol

_ENVD_PORT = 49983
_USER = "root"
_END_OF_STREAM = b"\x02"


class Cube:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._http = Http(access, {"X-API-Key": access.key} if access.key else {})
        # What goes to a sandbox can be read in it, so the key goes there only if the proxy insists.
        self._inward = Http(access, {})
        self._connected: dict[str, dict[str, Any]] = {}
        self._lifetime = access.lifetime

    def create(self, token: str, labels: Labels, lifetime: int, egress: Egress, pausable: bool) -> str:
        body = {
            "templateID": self._access.template,
            "timeout": lifetime,
            "metadata": labels,
            "allow_internet_access": egress.mode == "public",
            "network": _network(egress) | {"allowPublicTraffic": False},
        }
        try:
            made = self._http.request("POST", "/sandboxes", json=body).json()
        except Refusal as refusal:
            if refusal.status < 500 and "template" in refusal.text.lower():
                raise SandgateError(f"{refusal.error}. Check remote.cube.template") from None
            raise refusal.error from None
        self._connected[made["sandboxID"]] = made
        return str(made["sandboxID"])

    def find(self, labels: Labels) -> dict[str, Labels]:
        # The server cuts its list at `limit` before it filters, and may offer no next page: so ask for all.
        listed: list[dict[str, Any]] = []
        query: dict[str, Any] = {"limit": 100}
        while True:
            try:
                response = self._http.request("GET", "/v2/sandboxes", params=query)
            except Refusal as refusal:
                raise refusal.error from None
            listed += (page := response.json())
            if token := response.headers.get("X-Next-Token"):
                query["nextToken"] = token
            elif len(page) >= query["limit"] and "nextToken" not in query:
                listed, query = [], {"limit": query["limit"] * 10}
            else:
                return {item["sandboxID"]: item.get("metadata") or {} for item in listed}

    def resume(self, sandbox: str, lifetime: int) -> str:
        answer = self._control("POST", sandbox, "/connect", {"timeout": lifetime}).json()
        self._connected[sandbox] = self._connected.get(sandbox, {}) | {k: v for k, v in answer.items() if v}
        return provider.guest_folder(sandbox)

    def renew(self, sandbox: str, lifetime: int) -> None:
        self._control("POST", sandbox, "/timeout", {"timeout": lifetime})

    def restrict(self, sandbox: str, egress: Egress) -> bool:
        body = _network(egress) | {"allow_internet_access": egress.mode == "public"}
        try:
            self._control("PUT", sandbox, "/network", body, gone=(404, 405))
        except Gone:
            self._control("GET", sandbox, "")  # If the sandbox is there, the server is too old for the route.
            return False
        return True

    def run(self, sandbox: str, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        message = json.dumps(
            {"process": {"cmd": "/bin/bash", "args": ["-lc", script], "envs": env, "cwd": "/"}}
        ).encode()
        headers = {
            "Content-Type": "application/connect+json",
            "Connect-Protocol-Version": "1",
            "Connect-Timeout-Ms": str(int(seconds * 1000)),
            "Authorization": "Basic " + base64.b64encode(f"{_USER}:".encode()).decode(),
        }
        body = b"\0" + len(message).to_bytes(4, "big") + message
        with self._envd(
            sandbox, "/process.Process/Start", headers, content=body, timeout=seconds
        ) as response:
            # Connect's envelopes happen to be shaped like our own frames.
            for flags, payload in protocol.frames(response.iter_bytes()):
                event = json.loads(payload or b"{}")
                if flags == _END_OF_STREAM and "error" in event:
                    raise Unavailable(str(event["error"].get("message"))[:200])
                if text := event.get("event", {}).get("data", {}).get("stdout"):
                    yield base64.b64decode(text).decode(errors="replace")

    def put(self, sandbox: str, path: str, data: bytes) -> bool:
        query = {"path": path, "username": _USER}
        with self._envd(sandbox, "/files", {}, params=query, files={"file": (path, data)}) as response:
            response.read()
        return True

    def pause(self, sandbox: str) -> None:
        self._control("POST", sandbox, "/pause")

    def destroy(self, sandbox: str) -> None:
        self._connected.pop(sandbox, None)
        with contextlib.suppress(Gone):
            self._control("DELETE", sandbox, "")

    def _control(self, method: str, sandbox: str, route: str, body: Any = None, gone: Any = (404,)) -> Any:
        try:
            return self._http.request(method, f"/sandboxes/{quote(sandbox, safe='')}{route}", json=body)
        except Refusal as refusal:
            raise (Gone("the sandbox has expired") if refusal.status in gone else refusal.error) from None

    @contextlib.contextmanager
    def _envd(self, sandbox: str, route: str, headers: dict[str, str], **options: Any) -> Iterator[Any]:
        if sandbox not in self._connected:
            self.resume(sandbox, self._lifetime)
        known = self._connected[sandbox]
        host = f"{_ENVD_PORT}-{sandbox}.{known.get('domain') or 'cube.app'}"
        tokens = {"X-Access-Token": "envdAccessToken", "E2B-Traffic-Access-Token": "trafficAccessToken"}
        headers = headers | {"Host": host} | {name: known[at] for name, at in tokens.items() if known.get(at)}
        base = self._access.sandbox_url or f"{self._access.url.partition(':')[0]}://{host}"
        try:
            with self._inward.stream("POST", base + route, headers=headers, **options) as response:
                yield response
        except Refusal as refusal:
            if refusal.status == 401 and self._inward is not self._http:
                self._inward = self._http
                raise Unavailable(str(refusal.error)) from None
            if refusal.status in (404, 502):  # The proxy says the same of a sandbox that it cannot reach.
                self._control("GET", sandbox, "")
                raise Unavailable(str(refusal.error)) from None
            raise refusal.error from None


def _network(egress: Egress) -> dict[str, Any]:
    if egress.mode == "public":
        return {"denyOut": provider.PRIVATE_RANGES}
    return {"allowOut": list(egress.hosts), "denyOut": [provider.EVERYWHERE]}
