"""Passes a sandbox's GET and HEAD requests to one private registry, with the user's token added."""

import base64
import contextlib
import http.client
import os
import re
import socket
import time
import urllib.parse
from collections.abc import Callable

import h11

from sandgate.base import safefs
from sandgate.base.errors import Refused, SandgateError
from sandgate.base.locks import KeyedLocks
from sandgate.config import hosts
from sandgate.config.host import Registry
from sandgate.logins import log, programs, registry_settings
from sandgate.network import dial, forward, upstream
from sandgate.policy import Policy

# Only these pass. Others can override the method or the path, or bring back a session cookie.
_ASKED = re.compile(rb"accept|user-agent|cache-control|range|if-[a-z-]+")
_ANSWERED = re.compile(
    r"content-[a-z-]+|etag|last-modified|cache-control|vary|accept-ranges|location|link|date"
)
_LISTING = re.compile(r"json|html|xml")
_LARGEST_LISTING = 128 << 20
_SECONDS = 120
_TOKEN_SECONDS = 60
_printed: dict[tuple[str, ...], tuple[float, str]] = {}
_printing = KeyedLocks()


def attend(connection: socket.socket, name: str, policy_now: Callable[[], Policy]) -> None:
    client = forward.Client(connection)
    for request in client.requests():
        policy, status = None, 502
        try:
            policy = policy_now()
            status = _RelayedRequest(client, request, name, policy).run()
        except SandgateError as error:
            # Not 5xx, which package managers would try again for minutes.
            client.refuse(status := 403, str(error))
        except (OSError, ValueError, http.client.HTTPException, h11.ProtocolError) as error:
            cause = error if isinstance(error, OSError) else "its answer is not HTTP"
            client.refuse(502, f"the registry {name} did not answer: {cause}")
        if policy is not None:
            log.write(
                policy, "registry", name, status, request=(request.method + b" " + request.target).decode()
            )


class _RelayedRequest:
    def __init__(self, client: forward.Client, request: h11.Request, name: str, policy: Policy) -> None:
        host = policy.config.host
        if name not in host.registries or name in host.disable:
            raise Refused(f"this session has no registry {name}")
        self._client, self._request, self._name, self._policy = client, request, name, policy
        self._registry = host.registries[name]
        self._url = urllib.parse.urlsplit(self._registry.url)
        self._port = self._url.port or (443 if self._url.scheme == "https" else 80)
        self._target = request.target.decode()
        self._headers = dict(request.headers)

    def run(self) -> int:
        if self._policy.config.network.mode == "off":
            raise Refused(
                f'the registry {self._name} was not reached: the network mode is "off" for this command, or '
                "for one whose processes may still run. End those, or reset the session"
            )
        path = urllib.parse.unquote(self._target.partition("?")[0])
        base = self._url.path.rstrip("/")
        if self._registry.scopes and not set(self._registry.scopes) & set(path.split("/")):
            return self._send_elsewhere(self._target.removeprefix(base))
        if self._request.method not in (b"GET", b"HEAD"):
            raise Refused(
                "the registry relay passes GET and HEAD only. Publish with: sandgate host --cmd COMMAND"
            )
        opened = [urllib.parse.unquote(top).rstrip("/") + "/" for top in (base, *self._registry.paths)]
        if not f"{path}/".startswith(tuple(opened)) or re.search(r"/\.\.|\\|%(?i:2e|2f|5c|25)|^//", path):
            raise Refused(
                f"{path} is not within the registry {self._name}. "
                f"The user can add its folder to host.registries.{self._name}.paths"
            )
        self._skip_body()
        token = _token(self._name, self._registry, self._policy)
        with contextlib.closing(self._ask(token)) as server, server.getresponse() as response:
            if response.status == 401:
                _printed.pop(self._registry.token_command, None)
                raise Refused(f"the registry {self._name} rejected the token. The user can renew it")
            self._answer(response, token)
            return response.status

    def _skip_body(self) -> None:
        while isinstance(self._client.receive(), h11.Data):
            pass

    def _send_elsewhere(self, target: str) -> int:
        self._skip_body()
        headers = [("Location", registry_settings.npm_public(self._policy) + target), ("Content-Length", "0")]
        self._client.send(h11.Response(status_code=307, headers=headers))
        self._client.send(h11.EndOfMessage())
        return 307

    def _ask(self, token: str) -> http.client.HTTPConnection:
        """The user named this host, so it needs no place among the allowed ones."""
        host, env, folders = hosts.normal(self._url.hostname or ""), self._policy.env, self._policy.folders
        addresses, secure = dial.resolve(host), self._url.scheme == "https"
        here = any(address.is_loopback for address in addresses)
        via = None if here else upstream.choose(self._url.scheme, host, self._port, env, folders)
        link = dial.reach(host, self._port, addresses, via, plain=not secure)
        server = http.client.HTTPConnection(host, self._port)
        server.sock = link.sock
        link.sock.settimeout(_SECONDS)
        if secure:
            context = upstream.tls_context(upstream.bundles(env, folders))
            server.sock = context.wrap_socket(link.sock, server_hostname=host)
        asked = [pair for pair in self._request.headers if _ASKED.fullmatch(pair[0])]
        headers = {key.decode(): value.decode("latin-1") for key, value in asked + (link.proxy_headers or [])}
        headers |= {"Host": self._url.netloc, "Authorization": _authorization(self._registry, token)}
        origin = "" if link.proxy_headers is None else f"http://{self._url.netloc}"
        server.request(self._request.method.decode(), origin + self._target, headers=headers)
        return server

    def _answer(self, response: http.client.HTTPResponse, token: str) -> None:
        headers = {
            key.lower(): value for key, value in response.getheaders() if _ANSWERED.fullmatch(key.lower())
        }
        for key in headers.keys() & {"location", "link"}:
            headers[key] = self._relayed(headers[key].encode("latin-1")).decode("latin-1")
        body = None
        listing = response.status == 200 and _LISTING.search(headers.get("content-type", ""))
        if self._request.method == b"GET" and (listing or response.status >= 400):
            body = response.read(_LARGEST_LISTING + 1)
            if len(body) > _LARGEST_LISTING or response.length:
                raise OSError("its listing broke off, or is over 128 MiB")
            for secret in (_authorization(self._registry, token).partition(" ")[2], token):
                body = body.replace(secret.encode(), b"***")
            body = body if self._npm_redirects_itself() else self._relayed(body)
            headers["content-length"] = str(len(body))
        hidden = [
            (key.encode(), value.replace(token, "***").encode("latin-1")) for key, value in headers.items()
        ]
        self._client.send(h11.Response(status_code=response.status, headers=hidden))
        for piece in iter(lambda: response.read(1 << 18), b"") if body is None else [body]:
            self._client.send(h11.Data(piece))
        self._client.send(h11.EndOfMessage())

    def _npm_redirects_itself(self) -> bool:
        default = registry_settings.npm_default(self._policy.config.host) == self._name
        return default and self._headers.get(b"user-agent", b"").startswith(b"npm/")

    def _relayed(self, text: bytes) -> bytes:
        """Links to the registry lead to the relay."""
        host = re.escape(self._url.netloc.removesuffix(f":{self._port}"))
        port = f":{self._port}" if self._port not in (80, 443) else f"(?::{self._port})?"
        origin = rf"(?i){self._url.scheme}:\\?/\\?/{host}{port}(?=\\?/)".encode()
        return re.sub(origin, lambda _: b"http://" + self._headers.get(b"host", b""), text)


def _authorization(registry: Registry, token: str) -> str:
    if not registry.username:
        return f"Bearer {token}"
    return "Basic " + base64.b64encode(f"{registry.username}:{token}".encode()).decode()


def _token(name: str, registry: Registry, policy: Policy) -> str:
    """Read for each request, so that a new token takes effect; a command's is kept for a minute."""
    if registry.token_env:
        token, source = policy.env.get(registry.token_env, ""), f"${registry.token_env}"
    elif registry.token_file:
        source = programs.fixed(registry.token_file, policy)
        try:
            token = safefs.read(os.path.realpath(source)).decode(errors="replace")
        except OSError:
            token = ""
    else:
        source = f"`{registry.token_command[0]}`"
        with _printing[registry.token_command]:
            until, token = _printed.get(registry.token_command, (0, ""))
            if time.monotonic() >= until:
                argv = [programs.fixed(word, policy) for word in registry.token_command]
                answer = programs.run(argv, policy, _SECONDS)
                token = "" if answer.status else answer.stdout.decode(errors="replace")
                _printed[registry.token_command] = time.monotonic() + _TOKEN_SECONDS * bool(token), token
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise SandgateError(f"{source} gives no token for the registry {name}. The user can set it")
    return token
