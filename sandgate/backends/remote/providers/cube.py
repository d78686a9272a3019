"""CubeSandbox. It serves E2B's older routes, which the SDK has dropped, and runs E2B's envd inside.

Its own SDK neither streams output nor bounds its requests, so this speaks to both directly.
"""

import base64
import contextlib
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from sandgate.backends.base import AtCapacity
from sandgate.backends.remote import provider
from sandgate.backends.remote.provider import Access, Egress, Gone, Handle, Labels, Order, Unavailable
from sandgate.backends.remote.providers.http import Http, Refusal
from sandgate.base.errors import SandgateError
from sandgate.guest.remote import protocol

_ENVD_PORT = 49983
_USER = "root"
_END_OF_STREAM = b"\x02"
_NO_NODE = ("130597", "no more resource")
"""The scheduler's code and words for a full cluster."""
_SNAPSHOT_SECONDS = 240
"""The server's own limit."""


class Cube:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._http = Http(access, {"X-API-Key": access.key} if access.key else {})
        # What goes to a sandbox can be read in it, so the key goes there only if the proxy insists.
        self._inward = Http(access, {})
        self._connected: dict[str, dict[str, Any]] = {}
        self._lifetime, self._patient = access.lifetime, 4 * access.request_seconds

    def create(self, order: Order) -> Handle:
        body = {
            "templateID": order.snapshot or self._access.template,
            "timeout": order.lifetime,
            "metadata": order.labels,
            "allow_internet_access": order.egress.mode == "public",
            "network": _network(order.egress) | {"allowPublicTraffic": False},
        }
        try:
            made = self._http.request("POST", "/sandboxes", json=body, timeout=self._patient).json()
        except Refusal as refusal:
            if any(sign in refusal.text for sign in _NO_NODE):
                raise AtCapacity(str(refusal.error)) from None
            if refusal.status < 500 and "template" in refusal.text.lower():
                if order.snapshot:
                    raise provider.NoSuchSnapshot(str(refusal.error)) from None
                raise SandgateError(f"{refusal.error}. Check remote.cube.template") from None
            raise refusal.error from None
        self._connected[made["sandboxID"]] = made
        return Handle(str(made["sandboxID"]), made.get("trafficAccessToken") or "")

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

    def resume(self, sandbox: Handle, lifetime: int) -> str:
        self._connect(sandbox.id, lifetime)
        if not sandbox.token:  # Raises Gone if it has one after all.
            with self._envd(sandbox, "GET", "/health", {}):
                pass
        return provider.guest_folder(sandbox.id)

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

    def run(self, sandbox: Handle, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        return provider.script_output(self._process(sandbox, script, env, seconds))

    def _process(
        self, sandbox: Handle, script: str, env: dict[str, str], seconds: float
    ) -> Iterator[tuple[str, str]]:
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
            sandbox, "POST", "/process.Process/Start", headers, content=body, timeout=seconds
        ) as response:
            # Connect's envelopes happen to be shaped like our own frames.
            for flags, payload in protocol.frames(response.iter_bytes()):
                event = json.loads(payload or b"{}")
                if flags == _END_OF_STREAM and "error" in event:
                    raise Unavailable(str(event["error"].get("message"))[:200])
                data = event.get("event", {}).get("data", {})
                output, complaint = (base64.b64decode(data.get(name, "")) for name in ("stdout", "stderr"))
                yield output.decode(errors="replace"), complaint.decode(errors="replace")

    def put(self, sandbox: Handle, path: str, data: bytes) -> bool:
        query = {"path": path, "username": _USER}
        with self._envd(
            sandbox, "POST", "/files", {}, params=query, files={"file": (path, data)}
        ) as response:
            response.read()
        return True

    def pause(self, sandbox: str) -> None:
        self._control("POST", sandbox, "/pause")

    def destroy(self, sandbox: str) -> None:
        self._connected.pop(sandbox, None)
        with contextlib.suppress(Gone):
            self._control("DELETE", sandbox, "")

    def snapshot(self, sandbox: str, name: str) -> str:
        made = self._control("POST", sandbox, "/snapshots", {"name": name}, timeout=_SNAPSHOT_SECONDS)
        return str(made.json()["snapshotID"])

    def snapshots(self) -> dict[str, str]:
        found: dict[str, str] = {}
        query: dict[str, str] = {}
        while True:
            try:
                response = self._http.request("GET", "/snapshots", params=query)
            except Refusal as refusal:
                raise refusal.error from None
            for item in response.json():
                found |= {provider.bare_name(name): item["snapshotID"] for name in item["names"]}
            if not (token := response.headers.get("X-Next-Token")):
                return found
            query["nextToken"] = token

    def delete_snapshot(self, snapshot: str) -> None:
        try:
            self._http.request("DELETE", f"/templates/{quote(snapshot, safe='')}", timeout=_SNAPSHOT_SECONDS)
        except Refusal as refusal:
            if refusal.status == 409:
                raise provider.SnapshotInUse(str(refusal.error)) from None
            if refusal.status != 404:
                raise refusal.error from None

    def template_revision(self) -> str:
        return ""

    def _connect(self, sandbox: str, lifetime: int) -> None:
        answer = self._control("POST", sandbox, "/connect", {"timeout": lifetime}).json()
        self._connected[sandbox] = self._connected.get(sandbox, {}) | {k: v for k, v in answer.items() if v}

    def _control(
        self, method: str, sandbox: str, route: str, body: Any = None, gone: Any = (404,), **options: Any
    ) -> Any:
        try:
            return self._http.request(
                method, f"/sandboxes/{quote(sandbox, safe='')}{route}", json=body, **options
            )
        except Refusal as refusal:
            raise (Gone("the sandbox has expired") if refusal.status in gone else refusal.error) from None

    @contextlib.contextmanager
    def _envd(
        self, handle: Handle, method: str, route: str, headers: dict[str, str], **options: Any
    ) -> Iterator[Any]:
        sandbox = handle.id
        if sandbox not in self._connected:
            self._connect(sandbox, self._lifetime)
        known = self._connected[sandbox]
        host = f"{_ENVD_PORT}-{sandbox}.{known.get('domain') or 'cube.app'}"
        tokens = {"X-Access-Token": known.get("envdAccessToken"), "E2B-Traffic-Access-Token": handle.token}
        headers = headers | {"Host": host} | {name: token for name, token in tokens.items() if token}
        base = self._access.sandbox_url or f"{self._access.url.partition(':')[0]}://{host}"
        try:
            with self._inward.stream(method, base + route, headers=headers, **options) as response:
                yield response
        except Refusal as refusal:
            if refusal.status == 401 and self._inward is not self._http:
                self._inward = self._http
                raise Unavailable(str(refusal.error)) from None
            if refusal.status == 403 and not handle.token:
                raise Gone("the sandbox's access token is lost") from None
            if refusal.status in (
                404,
                410,
                502,
            ):  # The proxy says the same of a sandbox that it cannot reach.
                self._control("GET", sandbox, "")
                raise Unavailable(str(refusal.error)) from None
            raise refusal.error from None


def _network(egress: Egress) -> dict[str, Any]:
    if egress.mode == "public":
        return {"denyOut": provider.PRIVATE_RANGES}
    return {"allowOut": list(egress.hosts), "denyOut": [provider.EVERYWHERE]}
