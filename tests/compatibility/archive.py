"""A user's files as one TOML text, which can be unpacked in another place and at a later time.

What depends on the place or the time is a placeholder:

    {{root}}, {{source}}, ...   the values of `places`
    {{digest N LENGTH}}         the start of the SHA-256 of entry N of `digests`: a text, or a file's content
    {{time -1.5}}               that many seconds from now, so that nothing has expired
    {{inode PATH}}, {{mtime PATH}}

A database is kept as SQL. Binary files, and those whose content is sealed or hashed, are kept unchanged.
"""

import base64
import contextlib
import hashlib
import itertools
import json
import marshal
import os
import re
import sqlite3
import sys
import time
import tomllib
import types
import zlib
from pathlib import Path

from tests.world import CHECKOUT

RELEASES = Path(__file__).with_name("releases")
MADE_IN = Path("/tmp/sandgate-release")
"""A receipt's seal covers its paths, so they must say nothing about the machine that made it."""
MADE_FROM = MADE_IN / "source"
_UNCHANGED = re.compile(r"\.pack$|/receipt\.json$|\.key$")
_PRAGMAS = ("auto_vacuum", "journal_mode", "user_version")
_DIGEST_LENGTHS = (64, 32, 16, 12)


def published(root):
    """A file in /tmp itself that only the user in `root` names."""
    return Path("/tmp", f"published-{_sha256(str(root).encode())[:8]}.txt")


def places(root, source):
    return {
        "source": str(source),
        "root": str(root),
        "published": published(root).name,
        "python": sys.executable,
        "base_python": os.path.realpath(sys.executable),
    }


def pack(paths):
    """The text for these files and folders, which are in MADE_IN or were published from there."""
    placeholders = _Placeholders(paths)
    entries = [
        f"[[files]]\npath = {json.dumps(placeholders.put(str(path)))}\n"
        f"mode = {path.stat().st_mode & 0o777:#o}\n{_content(path, placeholders)}"
        for path in paths
    ]
    digests = "".join(
        f"{number} = {{ {kind} = {json.dumps(placeholders.put_places(value))} }}\n"
        for number, (kind, value) in enumerate(placeholders.used)
    )
    return "\n".join([f"# Made by tests/compatibility/generate.py.\n\n[digests]\n{digests}", *entries])


def unpack(file, root):
    document = tomllib.loads(file.read_text("utf-8"))
    values, now = places(root, CHECKOUT), time.time()
    texts = {entry["path"]: entry.get("text") for entry in document["files"]}

    def value(match):
        kind, _, rest = match[1].partition(" ")
        if kind == "digest":
            number, length = rest.split()
            of = document["digests"][number]
            return _sha256(fill(of.get("text") or texts[of["file"]]).encode())[: int(length)]
        if kind == "time":
            return repr(now + float(rest))
        if kind in ("inode", "mtime"):
            info = os.lstat(rest)
            return str(info.st_ino if kind == "inode" else info.st_mtime_ns)
        return values[kind]

    def fill(text):
        while (filled := re.sub(r"\{\{(\w[^{}]*)\}\}", value, text)) != text:
            text = filled
        return text

    entries = [(Path(fill(entry["path"])), entry) for entry in document["files"]]
    for path, entry in entries:  # First, so that each has its inode.
        if "link" in entry:
            path.symlink_to(entry["link"])
        elif entry.keys() == {"path", "mode"}:
            path.mkdir(exist_ok=True)
        else:
            path.touch()
    for path, entry in sorted(entries, key=lambda pair: "{{mtime " in pair[1].get("text", "")):
        if "text" in entry:
            path.write_bytes(fill(entry["text"]).encode())
        elif "sql" in entry:
            with contextlib.closing(sqlite3.connect(path)) as database:
                database.executescript("PRAGMA synchronous = OFF;" + fill(entry["sql"]))
        elif "zlib" in entry:
            data = zlib.decompress(base64.b64decode(entry["zlib"]))
            if path.suffix == f".{sys.implementation.cache_tag}":
                data = marshal.dumps(_with_todays_source(marshal.loads(data)))
            path.write_bytes(data)
        if "link" not in entry:
            path.chmod(entry["mode"])


class _Placeholders:
    def __init__(self, paths):
        self.used = []
        self._now = time.time()
        self._numbers, self._digests = {}, {}
        for path in paths:
            info = path.lstat()
            self._numbers |= {str(info.st_ino): f"inode {path}", str(info.st_mtime_ns): f"mtime {path}"}
            self._know(str(path).encode(), "text", str(path))
            if path.is_file():
                self._know(path.read_bytes(), "file", str(path))
            if path.parent.name == "sessions":
                session = json.loads(path.read_text())
                names = [session[key] for key in ("owner", "name", "workspace", "backend")]
                for key in map(json.dumps, (names, names[:3])):
                    self._know(key.encode(), "text", key)

    def put(self, text):
        text = re.sub(r"(?<![\w.-])(?:\d{5,}(?:\.\d+)?|\d\.\d+e\+09)(?![\w.])", self._number, text)
        return self.put_places(text)

    def put_places(self, text):
        text = re.sub(r"[0-9a-f]{12,}", self._digest, text)
        for name, value in places(MADE_IN, MADE_FROM).items():
            text = text.replace(value, f"{{{{{name}}}}}")
        return text

    def _know(self, data, *origin):
        if bytes(MADE_IN) in data:
            self._digests[_sha256(data)] = origin

    def _number(self, match):
        if match[0] in self._numbers:
            return f"{{{{{self._numbers[match[0]]}}}}}"
        offset = float(match[0]) - self._now
        return f"{{{{time {offset:.6f}}}}}" if "." in match[0] and abs(offset) < 3600 else match[0]

    def _digest(self, match):
        for length, (digest, origin) in itertools.product(_DIGEST_LENGTHS, self._digests.items()):
            if match[0].startswith(digest[:length]):
                if origin not in self.used:
                    self.used.append(origin)
                return f"{{{{digest {self.used.index(origin)} {length}}}}}{match[0][length:]}"
        return match[0]


def _content(path, placeholders):
    if path.is_symlink():
        return f"link = {json.dumps(os.readlink(path))}\n"
    if path.is_dir():
        return ""
    if path.suffix == ".sqlite":
        return f"sql = {_string(placeholders.put(_dump(path)))}\n"
    data = path.read_bytes()
    with contextlib.suppress(UnicodeDecodeError):
        if not re.search(r"[\0-\x08\x0b-\x1f\x7f]", text := data.decode()):
            return f"text = {_string(text if _UNCHANGED.search(str(path)) else placeholders.put(text))}\n"
    return f"zlib = {_string(base64.encodebytes(zlib.compress(data, 9)).decode())}\n"


def _string(text):
    return json.dumps(text, ensure_ascii=False) if "'''" in text else f"'''\n{text}'''"


def _dump(path):
    def readable(match):
        data = bytes.fromhex(match[1])
        if not re.fullmatch(rb"[ -~]+", data):
            return match[0]
        return "CAST('{}' AS BLOB)".format(data.decode().replace("'", "''"))

    with contextlib.closing(sqlite3.connect(path)) as database:
        lines = [f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};" for name in _PRAGMAS]
        lines += database.iterdump()
    return re.sub(r"X'([0-9A-F]+)'", readable, "\n".join(lines) + "\n")


def _with_todays_source(value):
    """Compiled code that names this checkout's files, as after an upgrade in place."""
    if isinstance(value, types.CodeType):
        return value.replace(co_consts=_with_todays_source(value.co_consts))
    if isinstance(value, list | tuple):
        return type(value)(map(_with_todays_source, value))
    return value.replace(str(MADE_FROM), str(CHECKOUT)) if isinstance(value, str) else value


def _sha256(data):
    return hashlib.sha256(data).hexdigest()
