"""HTTP for the providers that are reached without an SDK."""

import contextlib
from collections.abc import Iterator
from typing import Any

import httpx

from sandgate.backends.remote import provider
from sandgate.backends.remote.provider import Access

_ERROR_BYTES = 4096


class Refusal(Exception):
    """An answer whose status the caller wanted to see for itself."""

    def __init__(self, status: int, text: str, retry_after: str | None) -> None:
        self.status, self.text = status, text
        self.error = provider.refusal(status, text, retry_after)


class Http:
    def __init__(self, access: Access, headers: dict[str, str]) -> None:
        # Certificates and proxies come from this process's environment. Redirects would carry the key away.
        self._client = httpx.Client(
            base_url=access.url, headers=headers, timeout=access.request_seconds, follow_redirects=False
        )

    @contextlib.contextmanager
    def stream(self, method: str, url: str, **options: Any) -> Iterator[httpx.Response]:
        """Raises Refusal for any status but success."""
        try:
            with self._client.stream(method, url, **options) as response:
                if not response.is_success:
                    text = next(response.iter_text(_ERROR_BYTES), "")
                    raise Refusal(response.status_code, text, response.headers.get("Retry-After"))
                yield response
        except httpx.HTTPError as error:
            raise provider.broken_connection(error) from None

    def request(self, method: str, url: str, **options: Any) -> httpx.Response:
        with self.stream(method, url, **options) as response:
            response.read()
        return response
