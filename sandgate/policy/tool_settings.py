"""Copies of the user's tool settings, without their credentials."""

import functools
import glob
import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from sandgate.base import safefs, secrets
from sandgate.base.folders import Folders, within
from sandgate.base.stamps import stamp
from sandgate.git import keys
from sandgate.workspace import writable

_PNPM = ".config/pnpm/config.yaml"
IN_HOME = (
    ".npmrc", ".yarnrc", ".yarnrc.yml", ".pip/pip.conf", ".config/pip/pip.conf", ".config/uv/uv.toml",
    ".condarc", ".cargo/config.toml", ".cargo/config", ".config/go/env", ".config/mise/config.toml",
    ".tool-versions", ".config/git/ignore", ".config/git/attributes", ".m2/settings.xml", ".editorconfig",
    ".config/pnpm/rc", _PNPM, ".config/pypoetry/config.toml", ".config/direnv/direnv.toml",
    ".config/direnv/direnvrc", ".direnvrc",
)  # fmt: skip
_KEY = re.compile(r"""[\s#;]*(?:export\s+|--)?["']?(?:\S*:(?=_))?([\w.-]+)["']?(?:\s*[=:]|\s+\S)""")
_XML_SECRETS = re.compile(
    r"<(servers|proxies)>.*?</\1>|<([\w.-]*(?:pass|token|secret|key)[\w.-]*)>[^<]*</\2>", re.S | re.I
)
# With the lines indented below it, as conda's has. The sandbox can reach no proxy but the daemon's.
_PROXY_SETTING = re.compile(
    r"""^([ \t]*)["']?(?:(?:https?|no)[-_]?)?proxy(?:_servers)?["']?(?:[ \t]*[=:]|[ \t]+").*\n?"""
    r"(?:\1[ \t]+\S.*\n?)*",
    re.M | re.I,
)
_OPENS_BLOCK = re.compile(r"[:=]\s*([|>][-+\d]*\s*)?$")
_GIT_SECTIONS = (
    "user.name", "user.email", "author.", "committer.", "alias.", "init.defaultbranch", "core.", "pull.",
    "merge.", "rebase.", "diff.", "branch.", "push.", "fetch.", "log.", "status.", "color.", "advice.",
    "rerere.", "apply.", "am.", "format.", "pretty.", "filter.", "safe.", "commit.verbose", "tag.sort",
    "submodule.", "stash.", "grep.", "blame.", "column.", "protocol.", "i18n.", "checkout.", "worktree.",
    "commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "user.signingkey", "gpg.format",
    "trailer.", "notes.", "help.autocorrect",
)  # fmt: skip
_GIT_FILES = {"core.excludesfile": ".config/git/ignore", "core.attributesfile": ".config/git/attributes"}
"""The file that each names is copied to where git looks without it."""
_GIT_HOST_ONLY = ("core.sshcommand", "core.askpass", "core.fsmonitor", *_GIT_FILES)


def scrub(data: bytes) -> bytes:
    """A settings file less its proxies, the lines that hold a secret and the logins in its URLs."""
    text = secrets.without_logins(data.decode("utf-8", "surrogateescape"))
    if text.lstrip("\ufeff \r\n").startswith("<"):
        return _XML_SECRETS.sub("", text).encode("utf-8", "surrogateescape")
    text = _PROXY_SETTING.sub("", text)
    return "".join(_plain_lines(text)).encode("utf-8", "surrogateescape")


def _plain_lines(text: str) -> Iterator[str]:
    """A secret's value may be the lines that are indented below its name."""
    block = None
    for line in text.splitlines(keepends=True):
        bare = line.lstrip("\ufeff")
        depth = len(bare) - len(bare.lstrip())
        if block is not None and (depth > block or bare.isspace()):
            continue
        secret = _secret_line(bare)
        block = depth if secret and _OPENS_BLOCK.search(bare) else None
        if not secret:
            yield line


def _secret_line(line: str) -> bool:
    key = _KEY.match(line)
    named = key is not None and (secrets.secret_name(key[1]) or key[1] == "machine")
    return named or secrets.secret_value(line) or bool(re.search(r"(?i)\b(token|password)\s*=", line))


def read(path: str, folders: Folders) -> bytes | None:
    """A settings file, unless a link that a sandbox could have changed leads to it."""
    real, links = writable.resolve(path)
    if any(writable.covers(writable.places(folders), link) for link, _ in links):
        return None
    try:
        return safefs.read(real)
    except OSError:
        return None


def for_home(env: Mapping[str, str], folders: Folders, git_dir: Path | None) -> dict[str, bytes]:
    """What the private home gets, by path within it."""
    files = {name: scrub(data) for name in IN_HOME if (data := read(f"{folders.home}/{name}", folders))}
    entries, own = _git_listing(env, folders, git_dir)
    if "gpg.ssh.defaultkeycommand" in dict(entries):
        entries.insert(0, ("user.signingkey", "on-the-host"))  # Git wants one, and the host runs the command.
    for key, path in _git_paths(entries if own else [], folders).items():
        if key in _GIT_FILES and (data := read(path, folders)):
            files[_GIT_FILES[key]] = data
    lines = [
        _git_line(key, value)
        for key, value in entries
        if key.startswith(_GIT_SECTIONS) or keys.harmless(key)
        if key not in _GIT_HOST_ONLY and secrets.mask(value) == value
    ]
    if lines:
        files[".gitconfig"] = os.fsencode("".join(lines))
    return files


def for_project(env: Mapping[str, str], folders: Folders, root: Path) -> dict[str, bytes]:
    """What tools on the host have recorded about this project, by path within the private home."""
    files = {}
    data = _in_home(env.get("XDG_DATA_HOME"), ".local/share", folders)
    for path in glob.glob(f"{glob.escape(data)}/direnv/allow/*"):
        if (allowed := read(path, folders)) and within(os.fsdecode(allowed).rstrip("\n"), root):
            files[os.path.relpath(path, folders.home)] = allowed
    if (store := pre_commit_store(env, folders, root)) and (index := read(f"{store}/db.db", folders)):
        files[os.path.relpath(f"{store}/db.db", folders.home)] = index
    return files


def pre_commit_store(env: Mapping[str, str], folders: Folders, root: Path) -> str | None:
    """Where pre-commit keeps its hooks' environments, if this project uses it."""
    if not os.path.lexists(root / ".pre-commit-config.yaml"):
        return None
    cache = _in_home(env.get("XDG_CACHE_HOME"), ".cache", folders)
    return _in_home(env.get("PRE_COMMIT_HOME"), f"{cache}/pre-commit", folders)


def _in_home(given: str | None, default: str, folders: Folders) -> str:
    """A variable that leads out of the home is unset in the sandbox."""
    path = os.path.normpath(given or "/")
    return path if within(path, folders.home) else str(folders.home / default)


def git_hooks(env: Mapping[str, str], folders: Folders, git_dir: Path | None) -> str | None:
    """The folder of the hooks that the user has set for all repositories."""
    return _git_paths(git_settings(env, folders, git_dir, trusted=True), folders).get("core.hookspath")


def git_ignores(folders: Folders, git_dir: Path | None) -> bytes:
    """The text of the ignore file that the user has for all repositories."""
    base = folders.config.parent if folders.config.name == "sandgate" else folders.home / ".config"
    configs = (f"{folders.home}/.gitconfig", f"{base}/git/config")
    stamps = tuple(stamp(os.path.realpath(path)) for path in configs)
    named = _excludes_file(folders, git_dir, str(base), stamps) if any(stamps) else None
    return read(named or f"{base}/git/ignore", folders) or b""


@functools.lru_cache(maxsize=64)
def _excludes_file(folders: Folders, git_dir: Path | None, base: str, _stamps: object) -> str | None:
    """Git is asked again only when its settings have changed, since most commands that write need this."""
    env = {"PATH": os.environ.get("PATH", os.defpath), "XDG_CONFIG_HOME": base}
    return _git_paths(git_settings(env, folders, git_dir, trusted=True), folders).get("core.excludesfile")


def _git_paths(entries: list[tuple[str, str]], folders: Folders) -> dict[str, str]:
    """The settings that name a path which no sandbox could write."""
    named = {key: value for key, value in entries if key in (*_GIT_FILES, "core.hookspath")}
    paths = {key: f"{folders.home}{path[1:]}" if path[:2] == "~/" else path for key, path in named.items()}
    return {key: path for key, path in paths.items() if writable.trusted(path, folders)}


def name_pnpm_store(files: dict[str, bytes], env: Mapping[str, str], folders: Folders) -> None:
    """Add to `files` the path that pnpm's store has on the host, unless they name one.

    No hard link leads from the private home to the workspace, so pnpm 12 would make a store in the workspace.
    And it refuses a `node_modules` that was installed from a store at another path.
    """
    home = env.get("HOME", str(folders.home))
    places = (env.get("PNPM_HOME", ""), f"{env.get('XDG_DATA_HOME', '')}/pnpm", f"{home}/.local/share/pnpm")
    store = next(f"{place}/store" for place in places if place and within(place, home))
    own = files.get(_PNPM, b"").removeprefix(b"{}")  # What `pnpm config delete` leaves.
    if b"storeDir" not in own:
        files[_PNPM] = own + os.fsencode(f"\nstoreDir: {json.dumps(store, ensure_ascii=False)}\n")


def git_settings(
    env: Mapping[str, str], folders: Folders, git_dir: Path | None, *, trusted: bool = False
) -> list[tuple[str, str]]:
    """The user's own git settings. Git reads them, since `includeIf` can choose an identity by folder.

    With `trusted` there are none if any comes from a file that a sandbox could write, which could also
    choose the files that are included.
    """
    entries, own = _git_listing(env, folders, git_dir)
    return entries if own or not trusted else []


def _git_listing(
    env: Mapping[str, str], folders: Folders, git_dir: Path | None
) -> tuple[list[tuple[str, str]], bool]:
    """The settings, and whether all are from files that no sandbox could write."""
    git = writable.find_program("git", env, folders)
    if git is None:
        return [], True
    passed = {name: env[name] for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if name in env}
    passed |= {"HOME": str(folders.home), "PATH": os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
    for repository in ({"GIT_DIR": str(git_dir)}, {}) if git_dir else ({},):
        try:
            listing = subprocess.run(
                [git, "config", "--includes", "--show-scope", "--show-origin", "--null", "--list"],
                env=passed | repository,
                capture_output=True,
                check=True,
                timeout=5,
            ).stdout
        except (OSError, subprocess.SubprocessError):
            continue
        fields = os.fsdecode(listing).split("\0")
        found = [fields[at + 1 : at + 3] for at in range(0, len(fields) - 2, 3) if fields[at] == "global"]
        own = all(writable.trusted(path.removeprefix("file:"), folders) for path in {at for at, _ in found})
        pairs = (entry.partition("\n") for _, entry in found)
        return [(key, value if given else "true") for key, given, value in pairs], own
    return [], True


def _git_line(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'

    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    return f"[{section}{' ' + quoted(subsection) if subsection else ''}]\n\t{name} = {quoted(value)}\n"
