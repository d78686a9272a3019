"""The closed hosts and paths that a command names, so that a user who is there is asked before it fails."""

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import urlsplit

from sandgate.base.folders import within
from sandgate.config import hosts
from sandgate.grants import Grant
from sandgate.routing.cd import UNKNOWN_FOLDER
from sandgate.routing.model import Context, Need
from sandgate.shell.scan import Call

_DOWNLOADERS = frozenset({"curl", "wget", "http", "https", "xh", "aria2c", "pip", "pip3"})
_READ_NO_OPERAND = frozenset({
    "echo", "printf", "rm", "rmdir", "mv", "mkdir", "touch", "chmod", "chown", "tee", "ln", "export",
    "sandgate",
})  # fmt: skip
_NOT_FETCHED = frozenset({"-d", "--data", "--data-raw", "-e", "--referer", "-H", "--header"})
_OUTWARD = re.compile(r"/|~/|\.\.(?:/|$)|\$HOME/|\$\{HOME\}/")
_MOST_WORDS = 32


def possible(call: Call) -> bool:
    words = (*call.words[:_MOST_WORDS], *call.files)
    return call.program in _DOWNLOADERS or any(map(_OUTWARD.match, words))


def needs(calls: Sequence[Call], context: Context, folders: Collection[str]) -> Iterator[Need]:
    if not context.attended:
        return
    named = {grant: call for call in calls for grant in (*_hosts(call), *_paths(call, context, folders))}
    for grant, call in list(named.items())[:_MOST_WORDS]:
        if context.would_open(grant):
            yield Need(
                call, (grant,), f"{grant.effect}, which then stays open in this session", by_rule=False
            )


def _hosts(call: Call) -> Iterator[Grant]:
    words = call.words[:_MOST_WORDS] if call.program in _DOWNLOADERS else []
    for before, word in itertools.pairwise(words):
        if word.startswith(("http://", "https://")) and before not in _NOT_FETCHED:
            with contextlib.suppress(ValueError):
                url = urlsplit(word)
                port = None if url.port in (80, 443) else url.port
                yield Grant("host", str(hosts.HostEntry(hosts.normal(url.hostname or ""), port)))


def _paths(call: Call, context: Context, folders: Collection[str]) -> Iterator[Grant]:
    words = [] if call.program in _READ_NO_OPERAND else call.words[:_MOST_WORDS]
    words = words[:-1] if call.program in ("cp", "rsync", "install") else words  # The last is written to.
    for word in (*words, *(name for name in call.files[:_MOST_WORDS] if name not in call.written)):
        if _OUTWARD.match(word) and word.isprintable() and len(word) < 1024:
            word = re.sub(r"^(?:~|\$HOME|\$\{HOME\})", lambda _: str(context.home), word)
            word = re.sub(r"/[^/]*[*?\[].*", "", word)  # A glob reads its folder.
            for folder in sorted(set(folders) - {UNKNOWN_FOLDER})[:4]:
                path = os.path.normpath(os.path.join(folder, word))
                if not within(path, context.workspace):
                    yield Grant("read", path)
