"""A repository's git config on its way out, less its credentials, and on its way back, with them again."""

import re
from collections import Counter

from sandgate.base import secrets
from sandgate.git import gitconfig, keys
from sandgate.git.gitconfig import ConfigEntry

_CONFIG = re.compile(r"(?:.*/)?\.git/(?:(?:modules|worktrees)/.+/)?config(?:\.worktree)?", re.I | re.S)
_SECTION = re.compile(rb'^\[(?:remote "|url "|submodule "|credential|http[ \]])', re.M | re.I)
_HISTORY = re.compile(r"\.git/(?:.*/)?(?:refs|logs)/", re.S)
_CREDENTIAL = re.compile(
    r"credential\..*|sendemail\.smtppass|imap\.pass|http\.(.*\.)?(cookiefile|sslkey)", re.S
)


def is_config(path: str) -> bool:
    return _CONFIG.fullmatch(path) is not None and not (_HISTORY.search(path) and "/modules/" not in path)


def looks_like_config(data: bytes) -> bool:
    """For a file named `config` in a folder of any name, as a bare repository has."""
    return _SECTION.search(data) is not None


def outward(data: bytes) -> bytes:
    entries = gitconfig.parse(data)
    public = [_public(entry) for entry in entries]
    if public == [entry[:2] for entry in entries] and not secrets.secret_value(data.decode(errors="replace")):
        return data
    written = b""  # Written afresh, as headers and comments can hold a token too.
    for key, value in filter(None, public):
        written = gitconfig.with_entry(written, key, value)
    return written


def inward(own: bytes, sent: bytes, returned: bytes, git_dir: str) -> tuple[bytes, list[str]]:
    """The host's file `own`, with what the sandbox changed in `sent`; and the keys that it may not set."""
    before, after = gitconfig.parse(sent), gitconfig.parse(returned)
    added = Counter(entry[:2] for entry in after) - Counter(entry[:2] for entry in before)
    removed = Counter(entry[:2] for entry in before) - Counter(entry[:2] for entry in after)
    remotes = keys.remote_names(after)
    new = [entry for entry in after if entry[:2] in added]
    refused = [entry for entry in new if keys.sort(entry, remotes) == "key" and not _usual(entry, git_dir)]
    if own == sent:
        return gitconfig.without(returned, refused), [entry.key for entry in refused]
    merged = gitconfig.without(own, [entry for entry in gitconfig.parse(own) if _public(entry) in removed])
    for entry in new:
        if entry not in refused:
            merged = gitconfig.with_entry(merged, entry.key, entry.value)
    return merged, [entry.key for entry in refused]


def _usual(entry: ConfigEntry, git_dir: str) -> bool:
    return entry.key == "core.worktree" and keys.leads_back(entry.value, git_dir)


def _public(entry: ConfigEntry) -> tuple[str, str] | None:
    """The entry as the sandbox gets it."""
    key, value = entry.key, secrets.without_logins(entry.value)
    named = _CREDENTIAL.fullmatch(key) or secrets.secret_name(key.rpartition(".")[2])
    if named or key == gitconfig.UNREADABLE or secrets.secret_value(key) or secrets.mask(value) != value:
        return None
    return key, value
