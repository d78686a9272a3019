"""Asks each of the user's package managers where it downloads from. None of this needs a network."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from sandgate.base.folders import Folders
from sandgate.network import settings
from sandgate.workspace import writable

_SECONDS = 15
_URL = re.compile(r"""https?://(?:(?!\\n)[^\s'"<>,|()])+""")
_QUIET = {
    "COLUMNS": "1000", "NO_COLOR": "1", "COREPACK_ENABLE_NETWORK": "0", "RUSTUP_AUTO_INSTALL": "0",
    "GOTOOLCHAIN": "local", "npm_config_update_notifier": "false", "npm_config_logs_max": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}  # fmt: skip


@dataclass(frozen=True)
class PackageSource:
    url: str
    sample: str = ""
    """A path below `url` that any such registry has, whose answer shows where the files are."""
    files: str = ""
    """A pattern that finds a file's URL in that answer. Without one, only redirects are followed."""


@dataclass(frozen=True)
class User:
    folders: Folders
    env: Mapping[str, str]

    def ask(self, program: str, *arguments: str, **variables: str) -> str:
        """What the program prints, or nothing if it is missing or hangs."""
        path = program if os.path.isabs(program) else writable.find_program(program, self.env, self.folders)
        if path is None:
            return ""
        # Shims and `#!/usr/bin/env` lines search PATH again.
        search = [one for one in self.env.get("PATH", "").split(":") if writable.trusted(one, self.folders)]
        env = {**self.env, **_QUIET, "PATH": ":".join([*search, os.defpath]), **variables}
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                [path, *arguments],
                cwd="/",
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            try:
                process.wait(_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            output.seek(0)
            return output.read().decode(errors="replace")
        return ""

    def overhear(self, program: str, *arguments: str, **variables: str) -> list[str]:
        """The servers that a program tries, learnt by giving it a proxy that refuses them all."""
        heard = []
        with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            variables |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url)
            variables |= {"CARGO_HTTP_PROXY": url, "no_proxy": "", "NO_PROXY": ""}
            run = pool.submit(self.ask, program, *arguments, **variables)
            listener.settimeout(0.05)
            while not run.done():
                with contextlib.suppress(OSError, ValueError), listener.accept()[0] as client:
                    client.settimeout(1)
                    method, target, _ = client.recv(8192).decode().split(" ", 2)
                    heard.append(f"https://{target}" if method == "CONNECT" else target)
                    client.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        return heard

    def toml(self, path: str) -> dict[str, Any]:
        try:
            return tomllib.loads(settings.read(path, self.folders))
        except ValueError:
            return {}


def _urls(text: str, label: str = "") -> list[str]:
    """Those on the lines that match `label`."""
    return [url for line in text.splitlines() if re.search(label, line) for url in _URL.findall(line)]


def _python_indexes(urls: list[str]) -> list[PackageSource]:
    return [PackageSource(url, "pip/", r"""href=["']([^"'#]+\.(?:whl|tar\.gz)[^"'#]*)""") for url in urls]


def _pip(user: User) -> list[PackageSource]:
    for pip in (["pip"], ["pip3"], ["python3", "-I", "-m", "pip"], [sys.executable, "-I", "-m", "pip"]):
        if usage := user.ask(*pip, "install", "--help"):
            config = user.ask(*pip, "config", "list")
            main = _urls(config, r"\.index-url=") or _urls(usage, r"--index-url <")[:1]
            pages = [PackageSource(url) for url in _urls(config, r"\.find-links=")]
            return _python_indexes(main + _urls(config, r"\.extra-index-url=")) + pages
    return []


def _uv(user: User) -> list[PackageSource]:
    if not (usage := user.ask("uv", "help", "pip", "install", "--no-pager")):
        return []
    base = user.env.get("XDG_CONFIG_HOME") or f"{user.folders.home}/.config"
    files = [
        user.toml(path) for path in (user.env.get("UV_CONFIG_FILE", f"{base}/uv/uv.toml"), "/etc/uv/uv.toml")
    ]
    given = {name.lower(): value for name, value in user.env.items() if name.startswith("UV_")}
    text = json.dumps([files, given], indent=0)
    replaced = re.search(r'"(uv_)?(index[-_]url|default_index)": "|"default": true', text)
    default = [] if replaced else _urls(usage, r"default.*/simple")[:1]
    return _python_indexes(default + _urls(text, r'^"(http|url"|[\w-]*index)'))


def _node(user: User) -> list[PackageSource]:
    urls = _urls(user.ask("npm", "config", "list", "--json"), r'^\s*"(@[^"]+:)?registry"')
    urls += _urls(user.ask("pnpm", "config", "get", "registry"))
    for key in ("registry", "npmRegistryServer"):
        urls += _urls(user.ask("yarn", "config", "get", key), "^http")
    return [PackageSource(url, "ms", r'"tarball":\s*"([^"]+)"') for url in urls]


def _cargo(user: User) -> list[PackageSource]:
    if not writable.find_program("cargo", user.env, user.folders):
        return []
    home = user.env.get("CARGO_HOME") or f"{user.folders.home}/.cargo"
    config = user.toml(f"{home}/config.toml") | user.toml(f"{home}/config")
    given = {name: value for name, value in user.env.items() if name.startswith("CARGO_REGISTRIES_")}
    text = json.dumps([config.get("source"), config.get("registries"), given], indent=0)
    urls = _urls(text, r'^"(registry|index|\w+_INDEX)"')
    if '"replace-with"' not in text:
        with tempfile.TemporaryDirectory() as scratch:
            urls += user.overhear("cargo", "search", "libc", CARGO_HOME=scratch, CARGO_NET_RETRY="0")
    return [PackageSource(url, "config.json", r'"dl":\s*"([^"{]+)') for url in urls]


def _rustup(user: User) -> list[PackageSource]:
    return [PackageSource(url) for url in user.overhear("rustup", "check")]


def _go(user: User) -> list[PackageSource]:
    proxies, _, sums = user.ask("go", "env", "GOPROXY", "GOSUMDB").strip().partition("\n")
    found = [PackageSource(url, "golang.org/x/text/@v/v0.14.0.zip") for url in _urls(proxies)]
    if sums not in ("", "off"):
        found += map(PackageSource, _urls(sums) or [f"https://{sums.partition('+')[0]}"])
    return found


def _conda(user: User) -> list[PackageSource]:
    urls = []
    for program in ("conda", "mamba", "micromamba"):
        with contextlib.suppress(ValueError, KeyError, TypeError):
            urls += _urls(str(json.loads(user.ask(program, "info", "--json"))["channels"]), "")
    return [PackageSource(url, "repodata.json") for url in urls if url.rstrip("/").endswith("/noarch")]


def _maven(user: User) -> list[PackageSource]:
    """Offline and with an empty cache, Maven names the repository that it would have used."""
    with tempfile.TemporaryDirectory() as scratch:
        said = user.ask(
            "mvn", "--batch-mode", "--offline", f"-Dmaven.repo.local={scratch}", "none:none:0:none"
        )
    sample = "junit/junit/4.13.2/junit-4.13.2.jar"
    return [
        PackageSource(url, sample) for url in re.findall(r"Cannot access \S+ \((https?://[^\s)]+)\)", said)
    ]


def _gem(user: User) -> list[PackageSource]:
    return [
        PackageSource(url, "specs.4.8.gz") for url in _urls(user.ask("gem", "sources", "--list"), "^http")
    ]


TOOLS: dict[str, Callable[[User], list[PackageSource]]] = {
    "pip": _pip, "uv": _uv, "npm": _node, "cargo": _cargo, "rustup": _rustup, "go": _go, "conda": _conda,
    "maven": _maven, "gem": _gem,
}  # fmt: skip
