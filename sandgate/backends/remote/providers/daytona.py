"""Daytona, through version 2 of its SDK."""

import contextlib
import ipaddress
import time
from collections.abc import Iterator
from typing import Any

import daytona
from daytona import v2

from sandgate.backends.base import AtCapacity
from sandgate.backends.remote import provider
from sandgate.backends.remote.provider import Access, Egress, Gone, Handle, Labels, Order
from sandgate.base.errors import SandgateError

_ENDED = ("destroyed", "destroying", "error")
_POLL_SECONDS = 0.2


class Daytona:
    def __init__(self, access: Access) -> None:
        self._access = access
        # The SDK takes its address from DAYTONA_V2_API_URL alone, which is set for this process.
        events = v2.SandboxEventsConfig(enabled=False)  # The few waits here do not need a socket kept open.
        config = daytona.DaytonaConfig(
            api_key=access.key, request_timeout=access.request_seconds, events=events
        )
        self._root = daytona.Daytona(config)
        self._connected: dict[str, v2.Sandbox] = {}

    def create(self, order: Order) -> Handle:
        common: dict[str, Any] = {
            "labels": order.labels,
            "lifecycle_policy": {
                "timeout_seconds": order.lifetime,
                "on_timeout": "delete",
                "idle_expiry_seconds": v2.DISABLED,  # Otherwise the project's default applies.
            },
            "idempotency_key": order.key,
        }
        with _translated(missing=None):
            try:
                if order.snapshot:  # It has the snapshot's network policy until `restrict`.
                    made = self._root.v2.create_from_snapshot(order.snapshot, **common)
                else:
                    made = self._root.v2.create(
                        self._access.template or None,
                        persistent=order.pausable,
                        network_policy=_network(order.egress),
                        **common,
                    )
            except v2.LimitExceededError as error:
                raise AtCapacity(str(error)) from None
            except v2.SnapshotNotFoundError as error:
                raise provider.NoSuchSnapshot(str(error)) from None
            if made.state != "started":
                made.wait()
        self._connected[made.id] = made
        return Handle(made.id)

    def find(self, labels: Labels) -> dict[str, Labels]:
        found: dict[str, Labels] = {}
        cursor = None
        with _translated(missing=None):
            while True:
                try:
                    page: Any = self._root.v2.search(labels=labels, cursor=cursor)
                except v2.SearchNotConfiguredError:
                    page = self._root.v2.list(cursor=cursor)
                found |= {item.id: dict(item.labels or {}) for item in page.items if item.state not in _ENDED}
                if not (cursor := page.next_cursor):
                    return found

    def resume(self, sandbox: Handle, lifetime: int) -> str:
        with _translated():
            handle = self._living(sandbox.id)  # A search can still list one that has ended.
            if handle.state in ("paused", "pausing"):
                handle.wait(until="paused").resume()
            elif handle.state == "stopped":
                handle.start()
        self.renew(sandbox.id, lifetime)
        return provider.guest_folder(sandbox.id)

    def renew(self, sandbox: str, lifetime: int) -> None:
        with _translated():
            try:
                self._handle(sandbox).update_lifecycle_policy(timeout_seconds=lifetime, on_timeout="delete")
            except v2.ConflictError:  # That is also the answer for one that was deleted.
                self._living(sandbox)
                raise

    def restrict(self, sandbox: str, egress: Egress) -> bool:
        deadline = time.monotonic() + self._access.request_seconds
        with _translated():
            handle = self._handle(sandbox)
            policy = handle.update_network_policy(
                network_policy=_network(egress), if_match=handle.get_network_policy().etag
            )
            revision = policy.desired_revision
            while egress.mode and not _in_force(policy, revision):
                if policy.status == "failed" or time.monotonic() > deadline:
                    raise SandgateError(
                        f"the network policy is not in force ({policy.error or policy.status}), "
                        "so the command was not run. Try again, or reset the session"
                    )
                time.sleep(_POLL_SECONDS)
                policy = handle.get_network_policy()
        return True

    def run(self, sandbox: Handle, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        with _translated():
            # `timeout` would only stop the waiting.
            process = self._handle(sandbox.id).process.start(
                argv=["/bin/sh", "-c", script], env=env, cwd="/", execution_timeout=seconds
            )
            frames = (one.frame for one in process.stream_logs() if isinstance(one, v2.StreamLogFrameEvent))
            yield from provider.script_output(
                (frame.data, "") if frame.channel == "stdout" else ("", frame.data) for frame in frames
            )

    def put(self, sandbox: Handle, path: str, data: bytes) -> bool:
        with _translated():
            self._handle(sandbox.id).fs.write_bytes(path, data)
        return True

    def pause(self, sandbox: str) -> None:
        with _translated():
            handle = self._handle(sandbox)
            if not handle.persistent:  # As one from a snapshot may be. It must not get the week to run.
                return self.destroy(sandbox)
            self.renew(sandbox, provider.PAUSED_SECONDS)
            handle.pause()

    def destroy(self, sandbox: str) -> None:
        with contextlib.suppress(Gone), _translated():
            self._handle(sandbox).delete()
        self._connected.pop(sandbox, None)

    def snapshot(self, sandbox: str, name: str) -> str:
        with _translated():
            made = self._handle(sandbox).create_snapshot(name)
        with _translated(missing=None):
            return self._root.v2.snapshots.get(made.id, wait="ready", timeout=provider.SNAPSHOT_SECONDS).id

    def snapshots(self) -> dict[str, str]:
        with _translated(missing=None):
            return {one.name: one.id for one in self._root.v2.snapshots.iter()}

    def delete_snapshot(self, snapshot: str) -> None:
        with contextlib.suppress(Gone), _translated():
            try:
                self._root.v2.snapshots.delete(snapshot)
            except v2.ConflictError as error:
                raise provider.SnapshotInUse(str(error)) from None

    def template_revision(self) -> str:
        return ""

    def _living(self, sandbox: str) -> v2.Sandbox:
        handle = self._handle(sandbox)
        handle.refresh_data()
        if handle.state in _ENDED:
            raise Gone("the sandbox has expired")
        return handle

    def _handle(self, sandbox: str) -> v2.Sandbox:
        if sandbox not in self._connected:
            self._connected[sandbox] = self._root.v2.get(sandbox)
        return self._connected[sandbox]


def _in_force(policy: v2.NetworkPolicyInfo, revision: int) -> bool:
    """The answer to an update says only that it was accepted."""
    applied = policy.applied_revision == revision
    return applied and policy.desired_revision == revision and policy.status not in ("pending", "failed")


def _network(egress: Egress) -> Any:
    if egress.mode is None:
        return {"block_all": False}
    ranges = []
    for host in egress.hosts:
        with contextlib.suppress(ValueError):
            ranges.append((host, str(ipaddress.ip_network(host))))
    domains = [host for host in egress.hosts if host not in dict(ranges)]
    allowed = {"allow_cidrs": [network for _, network in ranges], "allow_domains": domains}
    return {"block_all": True} | {name: values for name, values in allowed.items() if values}


@contextlib.contextmanager
def _translated(missing: str | None = "the sandbox has expired") -> Iterator[None]:
    try:
        yield
    except (v2.ProcessNotFoundError, v2.CursorExpiredError) as error:
        raise provider.Unavailable(str(error)) from None
    except v2.DaytonaError as error:
        stopped = isinstance(
            error, v2.NotFoundError | v2.SandboxNotRunningError | v2.SandboxTerminalStateError
        )
        if stopped and missing and not isinstance(error, v2.FileNotFoundError):
            raise Gone(missing) from None
        if isinstance(error, v2.ImageNotFoundError):
            raise SandgateError(f"{error}. Check remote.daytona.template") from None
        if isinstance(error, v2.FeatureNotEnabledError):
            raise SandgateError(f"{error}. Have Daytona enable that for your organization") from None
        if error.status_code is None or isinstance(error, v2.ConnectionError | v2.ClientTimeoutError):
            raise provider.broken_connection(error) from None
        raise provider.refusal(error.status_code, str(error)) from None
