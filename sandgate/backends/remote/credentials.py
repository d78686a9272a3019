"""Works out a provider's address and key, for one caller."""

import os
import subprocess
import sys
from collections.abc import Mapping
from urllib.parse import urlsplit

from sandgate.backends.remote.provider import KINDS, Access
from sandgate.base import bootstrap, safefs
from sandgate.base.errors import ConfigError, SandgateError
from sandgate.base.folders import PACKAGE, Folders
from sandgate.config.remote import Remote, Service
from sandgate.workspace import writable

KEY_VARIABLES = frozenset(name for kind in KINDS.values() for name in kind.key_variables)
_LOGINS = "logins"
_KEYRING_SECONDS = 60
_FOR_KEYRING = (
    "HOME", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME",
    "XDG_CURRENT_DESKTOP", "DISPLAY", "WAYLAND_DISPLAY", "PYTHON_KEYRING_BACKEND",
)  # fmt: skip
_FOR_ENGINE = (
    "HOME", "USER", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH",
    "DOCKER_TLS_VERIFY", "CONTAINER_HOST",
    "CONTAINER_CONNECTION", "CONTAINERS_CONF", "CONTAINERS_STORAGE_CONF", "REGISTRY_AUTH_FILE",
    "NO_PROXY", "no_proxy",
)  # fmt: skip
_FOR_NETWORK = (
    "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "SSL_CERT_FILE", "SSL_CERT_DIR", "E2B_DOMAIN",
)  # fmt: skip
_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"


class Credentials:
    """Reads the secrets folder each time. The keyring is slow: its answer lasts until the next login."""

    def __init__(self, name: str, folders: Folders) -> None:
        self._name, self._folders = name, folders
        self._remembered: tuple[object, str, str] | None = None

    def forget(self) -> None:
        self._remembered = None

    def access(self, settings: Remote, env: Mapping[str, str]) -> Access:
        if self._name == "container":
            return self._engine(settings, env)
        name, kind = self._name, KINDS[self._name]
        service: Service = getattr(settings, name)
        url = (service.url or self._given(kind.url_variables, settings, env)).rstrip("/")
        key_variables = kind.key_variables
        if not url and kind.passes_for:  # Only then, or the key for that service could go to this one.
            url = self._given(KINDS[kind.passes_for].url_variables, settings, env).rstrip("/")
            key_variables += KINDS[kind.passes_for].key_variables
        if not (url or kind.hosted):
            raise ConfigError(f"{name} needs an address. Set remote.{name}.url or {kind.url_variables[0]}")
        if url and not _is_address(url):
            raise ConfigError(f"the address of {name} is not a plain http(s) URL. Correct remote.{name}.url")
        template = service.template or env.get(kind.template_variable, "")
        if kind.template_variable and not template:
            raise ConfigError(
                f"{name} needs a template. Set remote.{name}.template or {kind.template_variable}"
            )
        own = {variable: env[variable] for variable in _FOR_NETWORK if env.get(variable)}
        # The SDKs would send requests for a server on this machine to the proxy too.
        bypass = ["localhost", "127.0.0.1", "::1", env.get("no_proxy") or env.get("NO_PROXY", "")]
        own["NO_PROXY"] = own["no_proxy"] = ",".join(filter(None, bypass))
        if url:
            own[kind.url_variables[0]] = url
        if settings.ca_bundle:
            own["SSL_CERT_FILE"] = self._own(settings.ca_bundle, "ca_bundle")
            if not os.access(own["SSL_CERT_FILE"], os.R_OK):
                raise ConfigError(f"cannot read {own['SSL_CERT_FILE']}. Correct remote.ca_bundle")
        sandbox_url = (service.sandbox_url or _usual_sandbox_url(name, env)).rstrip("/")
        key, seconds = self._key(key_variables, settings, env), settings.request_seconds
        return Access(
            name,
            seconds,
            settings.lifetime_seconds,
            key,
            url,
            sandbox_url,
            template,
            env=tuple(sorted(own.items())),
        )

    def _key(self, variables: tuple[str, ...], settings: Remote, env: Mapping[str, str]) -> str:
        kind = KINDS[self._name]
        key = self._given(variables, settings, env, plain_name="api_key")
        complaint = ""
        if not key:
            key, complaint = self._from_keyring(env)
        if not key and kind.hosted:
            fix = "Set" if complaint else f"Run `sandgate login {self._name}`, or set"
            cause = f", and {complaint}" if complaint else ""
            places = f"{kind.key_variables[0]} or remote.secrets_folder"
            raise SandgateError(f"there is no key for {self._name}{cause}. {fix} {places}")
        if key and not is_key(key):
            raise SandgateError(
                f"the key for {self._name} holds a space or a control character. Copy it again"
            )
        return key

    def _given(
        self, names: tuple[str, ...], settings: Remote, env: Mapping[str, str], plain_name: str = "url"
    ) -> str:
        """The secrets folder comes first: a variable cannot be rotated under a running agent."""
        if settings.secrets_folder:
            folder = self._own(settings.secrets_folder, "secrets_folder")
            if not os.path.isdir(folder):
                raise ConfigError(f"{folder} is not a folder. Correct remote.secrets_folder")
            # The plain names are those of the secret that sandbox-api issues.
            for name in (*names, *([plain_name] if self._name == "execd" else [])):
                try:
                    # Kubernetes rotates a secret by swapping links.
                    if value := safefs.read(os.path.realpath(f"{folder}/{name}")).decode("utf-8-sig").strip():
                        return value
                except FileNotFoundError:
                    continue
                except (OSError, UnicodeDecodeError):
                    raise ConfigError(f"cannot read {folder}/{name}. Make it a readable text file") from None
        return next((env[name].strip() for name in names if env.get(name, "").strip()), "")

    def _own(self, given: str, setting: str) -> str:
        """Whoever can write there chooses where the key is sent."""
        path = os.path.join("/", expand(given, self._folders))
        if writable.trusted(path, self._folders) is None:
            raise ConfigError(f"a sandbox can write to {path}. Move remote.{setting} out of the workspace")
        return path

    def _from_keyring(self, env: Mapping[str, str]) -> tuple[str, str]:
        """The key, and why there is none."""
        theirs = for_keyring(env)
        with safefs.PrivateFolder(self._folders.state) as state:
            inputs = (theirs, state.read(_LOGINS))
        known = self._remembered
        if known is None or known[0] != inputs or (KINDS[self._name].hosted and not known[1]):
            try:
                known = self._remembered = (inputs, *ask_keyring(self._name, theirs))
            except TimeoutError:
                return "", "the keyring does not answer"
        return known[1], known[2]

    def _engine(self, settings: Remote, env: Mapping[str, str]) -> Access:
        container = settings.container
        if not container.image:
            raise ConfigError("the container backend needs an image. Set remote.container.image")
        names = [expand(container.engine, self._folders)] if container.engine else ["podman", "docker"]
        found = (writable.find_program(name, env, self._folders) for name in names)
        if (engine := next(filter(None, found), None)) is None:
            raise SandgateError(
                f"cannot find {' or '.join(names)}. Install it, or set remote.container.engine"
            )
        own = {name: env[name] for name in _FOR_ENGINE + _FOR_NETWORK if name in env}
        own["PATH"] = f"{os.path.dirname(engine)}:{_SYSTEM_PATH}"
        return Access(
            "container",
            settings.request_seconds,
            settings.lifetime_seconds,
            template=container.image,
            engine=(engine, *container.engine_options),
            run_options=container.run_options,
            env=tuple(sorted(own.items())),
        )


def for_keyring(env: Mapping[str, str]) -> dict[str, str]:
    return {name: env[name] for name in _FOR_KEYRING if name in env}


def ask_keyring(entry: str, env: Mapping[str, str]) -> tuple[str, str]:
    """What it holds under that name, and why it cannot be asked. Raises TimeoutError."""
    module = "sandgate.backends.remote.keychain"
    argv = [*bootstrap.command(sys.executable, str(PACKAGE.parent), module, site=True), entry]
    try:
        done = subprocess.run(
            argv, env=env, cwd="/", capture_output=True, text=True, timeout=_KEYRING_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError from None
    return done.stdout, done.stderr.strip().rpartition("\n")[2] if done.returncode else ""


def announce_login(folders: Folders) -> None:
    """Have a running daemon ask the keyring again."""
    with safefs.PrivateFolder(folders.state) as state:
        state.write(_LOGINS, f"1 {os.urandom(8).hex()}\n".encode())


def is_key(text: str) -> bool:
    """Whether it can go into a header as it is."""
    return bool(text) and text.isascii() and text.isprintable() and " " not in text


def expand(path: str, folders: Folders) -> str:
    return f"{folders.home}{path[1:]}" if path.startswith("~/") else path


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return (
            parts.scheme in ("http", "https")
            and bool(parts.hostname)
            and "@" not in parts.netloc
            and parts.port != 0
        )
    except ValueError:
        return False


def _usual_sandbox_url(name: str, env: Mapping[str, str]) -> str:
    if name == "cube" and (node := env.get("CUBE_PROXY_NODE_IP")):
        return f"http://{f'[{node}]' if ':' in node else node}:{env.get('CUBE_PROXY_PORT_HTTP', '80')}"
    return env.get("E2B_SANDBOX_URL", "") if name == "e2b" else ""
