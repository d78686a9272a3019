"""A repository's git config on its way out, less its credentials, and on its way back, with them again."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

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


def with_keys(data: bytes, held: Mapping[str, Sequence[str]]) -> bytes:
    """The config with these values in place of its own."""
    if held:
        data = gitconfig.without(data, [entry for entry in gitconfig.parse(data) if entry.key in held])
    for key, values in held.items():
        for value in values:
            data = gitconfig.with_entry(data, key, value)
    return data


def say_the_same(one: bytes, other: bytes) -> bool:
    """Only the order of one key's values counts."""
    first, second = (sorted(gitconfig.parse(data), key=lambda entry: entry.key) for data in (one, other))
    return [entry[:2] for entry in first] == [entry[:2] for entry in second]


def inward(
    own: bytes, public: bytes, returned: bytes, git_dir: str, held: Collection[str]
) -> tuple[bytes, list[ConfigEntry]]:
    """The host's file `own` with the sandbox's harmless changes, and all its values of the other keys.

    It was sent `public`, with other values for the keys in `held`.
    """
    before, after = gitconfig.parse(public), gitconfig.parse(returned)
    known, remotes = {entry[:2] for entry in before}, keys.remote_names(after)
    new = [entry for entry in after if entry[:2] not in known]
    unsafe = {entry.key for entry in new if keys.sort(entry, remotes) == "key" and not _usual(entry, git_dir)}
    # The user's values of those stay as they are, in their order.
    untouched = unsafe | set(held).difference(entry.key for entry in after)
    taken = [entry for entry in after if entry.key in unsafe]
    if own == public and not any(entry.key in untouched for entry in before):
        return gitconfig.without(returned, taken), taken
    old, now = (Counter(one[:2] for one in side if one.key not in untouched) for side in (before, after))
    added, removed = now - old, old - now
    merged = gitconfig.without(
        own, [one for one in gitconfig.parse(own) if _sent(one, own, public) in removed]
    )
    for entry in after:
        if entry[:2] in added:
            merged = gitconfig.with_entry(merged, entry.key, entry.value)
    return merged, taken


def _sent(entry: ConfigEntry, own: bytes, public: bytes) -> tuple[str, str] | None:
    return entry[:2] if own == public else _public(entry)


def _usual(entry: ConfigEntry, git_dir: str) -> bool:
    return entry.key == "core.worktree" and keys.leads_back(entry.value, git_dir)


def _public(entry: ConfigEntry) -> tuple[str, str] | None:
    """The entry as the sandbox gets it."""
    key, value = entry.key, secrets.without_logins(entry.value)
    named = _CREDENTIAL.fullmatch(key) or secrets.secret_name(key.rpartition(".")[2])
    if named or key == gitconfig.UNREADABLE or secrets.secret_value(key) or secrets.mask(value) != value:
        return None
    return key, value
