"""E2B, through its SDK."""

import contextlib
from collections.abc import Iterator
from typing import Any

import e2b
from e2b.exceptions import SandboxNotRunningException, ServiceBusyException

from sandgate.backends.base import AtCapacity
from sandgate.backends.remote import provider
from sandgate.backends.remote.provider import Access, Egress, Gone, Handle, Labels, Order
from sandgate.base.errors import SandgateError
from sandgate.config import hosts

_ANY_ADDRESS = "203.0.113.1"
"""E2B's firewall goes by the name in a connection, so any address outside the sandbox will do."""
_SET_HOSTS = """kept=$(sed '/ # sandgate$/d' /etc/hosts); printf '%s\\n%s' "$kept" "$PINNED" >/etc/hosts"""


class E2B:
    def __init__(self, access: Access) -> None:
        self._template = access.template or None
        self._options: dict[str, Any] = {
            "api_key": access.key,
            "api_url": access.url or None,
            "sandbox_url": access.sandbox_url or None,
            "request_timeout": access.request_seconds,
            "retries": 0,
        }
        self._patient: dict[str, Any] = self._options | {"request_timeout": provider.SNAPSHOT_SECONDS}
        self._connected: dict[str, e2b.Sandbox] = {}
        self._lifetime = access.lifetime

    def create(self, order: Order) -> Handle:
        lifecycle: Any = {"on_timeout": "kill"} | (
            {"paused_retention": provider.PAUSED_SECONDS} if order.pausable else {}
        )
        with _translated():
            try:
                made = e2b.Sandbox.create(
                    order.snapshot or self._template,
                    timeout=order.lifetime,
                    metadata=order.labels,
                    # Otherwise anyone who knows its id can reach the servers in it.
                    network=_network(order.egress) | {"allow_public_traffic": False},
                    lifecycle=lifecycle,
                    idempotency_key=order.key,
                    **self._options,
                )
            except e2b.SandboxException as error:
                if error.status_code == 429 and "concurrent" in str(error):
                    raise AtCapacity(str(error).partition(" - ")[2]) from None
                if error.status_code == 404 and order.snapshot:
                    raise provider.NoSuchSnapshot(str(error)) from None
                raise
        self._connected[made.sandbox_id] = made
        return Handle(made.sandbox_id)

    def find(self, labels: Labels) -> dict[str, Labels]:
        found: dict[str, Labels] = {}
        with _translated():
            pages = e2b.Sandbox.list(e2b.SandboxQuery(metadata=labels), **self._options)
            while pages.has_next:
                found |= {info.sandbox_id: info.metadata for info in pages.next_items()}
        return found

    def resume(self, sandbox: Handle, lifetime: int) -> str:
        with _translated():
            self._connected[sandbox.id] = e2b.Sandbox.connect(sandbox.id, timeout=lifetime, **self._options)
        return provider.guest_folder(sandbox.id)

    def renew(self, sandbox: str, lifetime: int) -> float:
        with _translated():
            e2b.Sandbox.set_timeout(sandbox, lifetime, **self._options)
            return e2b.Sandbox.get_info(sandbox, **self._options).end_at.timestamp()

    def restrict(self, sandbox: str, egress: Egress) -> bool:
        lines = "".join(f"{_ANY_ADDRESS} {name} # sandgate\n" for name in _pinned(egress))
        with _translated():
            e2b.Sandbox.update_network(sandbox, _network(egress), **self._options)
            try:
                self._handle(sandbox).commands.run(_SET_HOSTS, envs={"PINNED": lines}, cwd="/", user="root")
            except e2b.CommandExitException as error:
                cause = " ".join(error.stderr.split())[-200:]
                raise SandgateError(f"cannot write /etc/hosts ({cause}). Check remote.e2b.template") from None
        return True

    def run(self, sandbox: Handle, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        with _translated():
            handle = self._handle(sandbox.id).commands.run(
                script, background=True, envs=env, cwd="/", timeout=seconds, retain_output=False
            )
            yield from provider.script_output((output, complaint) for output, complaint, _ in handle)

    def put(self, sandbox: Handle, path: str, data: bytes) -> bool:
        with _translated():
            self._handle(sandbox.id).files.write(path, data)
        return True

    def pause(self, sandbox: str) -> None:
        with _translated():
            e2b.Sandbox.pause(sandbox, **self._options)

    def destroy(self, sandbox: str) -> None:
        self._connected.pop(sandbox, None)
        with _translated():
            e2b.Sandbox.kill(sandbox, **self._options)

    def snapshot(self, sandbox: str, name: str) -> str:
        with _translated():
            return e2b.Sandbox.create_snapshot(sandbox, name, mode="filesystem", **self._patient).snapshot_id

    def snapshots(self) -> dict[str, str]:
        found: dict[str, str] = {}
        with _translated():
            pages = e2b.Sandbox.list_snapshots(**self._options)
            while pages.has_next:
                for one in pages.next_items():
                    found |= {provider.bare_name(name): one.snapshot_id for name in one.names}
        return found

    def delete_snapshot(self, snapshot: str) -> None:
        with _translated():
            try:
                e2b.Sandbox.delete_snapshot(snapshot, **self._patient)
            except (e2b.SandboxException, e2b.TemplateException) as error:
                if getattr(error, "status_code", None) in (400, 409):
                    raise provider.SnapshotInUse(str(error)) from None
                raise

    def template_revision(self) -> str:
        return ""

    def _handle(self, sandbox: str) -> e2b.Sandbox:
        if sandbox not in self._connected:
            self.resume(Handle(sandbox), self._lifetime)
        return self._connected[sandbox]


def _pinned(egress: Egress) -> list[str]:
    """The names for /etc/hosts. A wildcard cannot go there, so with one the name server has to stay."""
    names = [host for host in egress.hosts if not hosts.address(host)]
    return [] if any(name.startswith("*") for name in names) else names


def _network(egress: Egress) -> Any:
    if egress.mode == "public":
        return {"deny_out": provider.PRIVATE_RANGES}
    # Allowing a name opens a public name server too, through which data could leave as names to look up.
    servers: dict[str, list[str]] = {"dns_servers": []} if _pinned(egress) else {}
    return {"allow_out": list(egress.hosts), "deny_out": [provider.EVERYWHERE]} | servers


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except SandgateError:
        raise
    except (e2b.SandboxNotFoundException, SandboxNotRunningException):
        raise Gone("the sandbox has expired") from None
    except e2b.AuthenticationException:
        raise provider.refusal(401, "") from None
    except (e2b.SandboxException, ServiceBusyException) as error:
        if error.status_code == 404 and "template" in str(error).lower():
            raise SandgateError(f"{error}. Check remote.e2b.template") from None
        if error.status_code is not None:
            raise provider.refusal(error.status_code, str(error).partition(": ")[2]) from None
        if isinstance(error, e2b.InvalidArgumentException | e2b.NotEnoughSpaceException):
            raise SandgateError(str(error)) from None
        raise provider.broken_connection(error) from None
    except (ValueError, KeyError, TypeError):
        raise  # Not an answer of E2B's.
    except Exception as error:  # The SDK lets its transports' own errors through.
        raise provider.broken_connection(error) from None
