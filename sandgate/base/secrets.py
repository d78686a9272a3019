"""Recognises secrets by name and by shape, in variables, settings and command text."""

import functools
import re

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORDS = frozenset(
    {"key", "keys", "pass", "pat", "pw", "pwd", "auth", "authorization", "cookie", "cookies", "creds", "dsn"}
    | {"jwt", "bearer", "otp", "webhook", "mnemonic", "oauth", "sas", "sk"}
)
_SECRET_PARTS = re.compile(
    r"token(?!iz|s_|s$)|secret|passw|passphrase|passcode|credential|"
    r"(?:api|access|private|license|master|signing|auth|app)_?key|connection_?string|"
    r"(?<!by)(?<!com)pass$|(?:deploy|encryption|ssh|gpg|account)key|(?:api|access|auth)_?tokens|"
    r"(?:^|_)(?:bw|op)_session|custom_headers|otlp_\w*headers|extraheader",
    re.IGNORECASE,
)
_PLAIN_NAMES = re.compile(r"PWD|OLDPWD|GIT_CONFIG_KEY_\d+")
# The lookbehinds and bounded runs keep matching linear in the length of the text.
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----[A-Za-z0-9+/=\s\\]*|"
    r"(?<![\w-])(?:"
    r"(?:sk|rk)[-_](?=[\w-]{0,200}\d)[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|"
    r"xox[abeprs]-[\w-]{10,}|(?:AKIA|ASIA)[0-9A-Z]{16}|AIza[\w-]{30,}|ya29\.[\w-]{20,}|"
    r"(?:npm|hf|e2b|dtn|gsk|dop_v1)_[A-Za-z0-9]{30,}|pypi-[\w-]{40,}|hv[sb]\.[\w-]{20,}|"
    r"SG\.[\w-]{16,}\.[\w-]{16,}|AGE-SECRET-KEY-\w+|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r")|(?<=hooks\.slack\.com/services/)[\w/]+"
)
_URL_LOGIN = re.compile(r"(?<=://)(?!git@)[^/\s'\"]{1,2000}@")
_SCHEME = re.compile(r"(?i)\b((?:bearer|basic) +)(?=[\w.~+/=-]{0,200}[\d=])[\w.~+/=-]{8,}")
_VALUE = r"""("[^"\n]{0,2000}"|'[^'\n]{0,2000}'|[^\s"'&;|]+)"""
_LABEL = re.compile(r"""(?<![\w-])(--[\w-]{1,60} +(?!-)|[\w-]{1,60}["']?(?:=|: *))""")
_AFTER_LABEL = re.compile(r"(?i)(?:(?:bearer|basic|token) +)?" + _VALUE)
_LOGIN_OPTION = re.compile(r"""((?:\s-u\s*|\s--user[ =])["']?[^\s:]{1,100}:)[^\s"']+""")
_PASSWORD_OPTION = re.compile(r"(\b(?:mysql\w*|mariadb)\b[^\n|;&]{0,200}? -p|\bsshpass -p ?)" + _VALUE)
_INLINE_PASSWORD = re.compile(
    r"(?i)(?:password|passwd|pwd|secret|token|api_?key|accountkey)=[^\s&;]|"
    r"""["'](?:password|\w{0,20}(?:secret|token)|api_?key|auth)["']\s{0,4}:\s{0,4}["'][^"']|"""  # JSON
    r"\A[\w.-]{1,100}:\S{1,200}@(?:tcp|unix)\(|"  # Go's address of a MySQL server
    r"\A(?!https?:|file:)[a-z][\w+:]{0,30}://[\w.-]{0,100}:(?!\d{1,5}/)[^\s@]{1,200}@"  # a password with `/`
)


@functools.lru_cache(maxsize=2048)
def secret_name(name: str) -> bool:
    if _PLAIN_NAMES.fullmatch(name):
        return False
    words = {word.lower() for word in _WORDS.findall(name)}
    return bool(words & _SECRET_WORDS or _SECRET_PARTS.search(name.replace("-", "_")))


def secret_value(value: str) -> bool:
    return any(pattern.search(value) for pattern in (_SHAPES, _URL_LOGIN, _SCHEME, _INLINE_PASSWORD))


def without_logins(text: str) -> str:
    """`text` with the user and password taken out of every URL."""
    return _URL_LOGIN.sub("", text)


def mask(text: str) -> str:
    """`text` with what looks like a secret replaced, for logs."""
    pieces, position = [], 0
    for label in _LABEL.finditer(text):
        if label.start() < position or not secret_name(label[1].strip("-=:\"' ")):
            continue
        if (value := _AFTER_LABEL.match(text, label.end())) and not value[1].lstrip('"').startswith("$"):
            pieces += [text[position : value.start(1)], "***"]
            position = value.end()
    text = "".join(pieces) + text[position:]
    for pattern in (_SCHEME, _LOGIN_OPTION, _PASSWORD_OPTION):
        text = pattern.sub(r"\1***", text)
    return _SHAPES.sub("***", _URL_LOGIN.sub("***@", text))
