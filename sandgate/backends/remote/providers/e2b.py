"""E2B, through its SDK."""

import contextlib
from collections.abc import Iterator
from typing import Any

import e2b
from e2b.exceptions import SandboxNotRunningException, ServiceBusyException

from sandgate.backends.remote import provider
from sandgate.backends.remote.provider import Access, Egress, Gone, Labels
from sandgate.base.errors import SandgateError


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
        self._connected: dict[str, e2b.Sandbox] = {}
        self._lifetime = access.lifetime

    def create(self, token: str, labels: Labels, lifetime: int, egress: Egress, pausable: bool) -> str:
        lifecycle: Any = {"on_timeout": "kill"} | (
            {"paused_retention": provider.PAUSED_SECONDS} if pausable else {}
        )
        with _translated():
            made = e2b.Sandbox.create(
                self._template,
                timeout=lifetime,
                metadata=labels,
                # Otherwise anyone who knows its id can reach the servers in it.
                network=_network(egress) | {"allow_public_traffic": False},
                lifecycle=lifecycle,
                idempotency_key=token,
                **self._options,
            )
        self._connected[made.sandbox_id] = made
        return made.sandbox_id

    def find(self, labels: Labels) -> dict[str, Labels]:
        found: dict[str, Labels] = {}
        with _translated():
            pages = e2b.Sandbox.list(e2b.SandboxQuery(metadata=labels), **self._options)
            while pages.has_next:
                found |= {info.sandbox_id: info.metadata for info in pages.next_items()}
        return found

    def resume(self, sandbox: str, lifetime: int) -> str:
        with _translated():
            self._connected[sandbox] = e2b.Sandbox.connect(sandbox, timeout=lifetime, **self._options)
        return provider.guest_folder(sandbox)

    def renew(self, sandbox: str, lifetime: int) -> None:
        with _translated():
            e2b.Sandbox.set_timeout(sandbox, lifetime, **self._options)

    def restrict(self, sandbox: str, egress: Egress) -> bool:
        with _translated():
            e2b.Sandbox.update_network(sandbox, _network(egress), **self._options)
        return True

    def run(self, sandbox: str, script: str, env: dict[str, str], seconds: float) -> Iterator[str]:
        with _translated():
            handle = self._handle(sandbox).commands.run(
                script, background=True, envs=env, cwd="/", timeout=seconds, retain_output=False
            )
            yield from (text for text, _, _ in handle if text)

    def put(self, sandbox: str, path: str, data: bytes) -> bool:
        with _translated():
            self._handle(sandbox).files.write(path, data)
        return True

    def pause(self, sandbox: str) -> None:
        with _translated():
            e2b.Sandbox.pause(sandbox, **self._options)

    def destroy(self, sandbox: str) -> None:
        self._connected.pop(sandbox, None)
        with _translated():
            e2b.Sandbox.kill(sandbox, **self._options)

    def _handle(self, sandbox: str) -> e2b.Sandbox:
        if sandbox not in self._connected:
            self.resume(sandbox, self._lifetime)
        return self._connected[sandbox]


def _network(egress: Egress) -> Any:
    if egress.mode == "public":
        return {"deny_out": provider.PRIVATE_RANGES}
    return {"allow_out": list(egress.hosts), "deny_out": [provider.EVERYWHERE]}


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
