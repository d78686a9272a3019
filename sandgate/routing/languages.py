"""Recognises the parts of sed, awk, jq, printf and test that can neither run, write nor open anything."""

import functools
import re
from collections.abc import Sequence

from sandgate.routing.values import TOKEN


def _sed_regex(delimiter: str) -> str:
    # seds disagree on a delimiter inside brackets, so none may be there.
    bracket = rf"\[\^?+\]?+(?>(?:\[:\w+:\]|[^\]\[\n{delimiter}])*)\]"
    return rf"(?>(?:\\[^\nc]|{bracket}|[^\\\[\n{delimiter}])*){delimiter}"


@functools.cache
def _sed_script(with_files: bool) -> re.Pattern[str]:
    address = rf"(?:\d+(?:~\d+)?|\$|/{_sed_regex('/')}I?)"
    substitutions = "|".join(
        rf"s{d}{_sed_regex(d)}(?>(?:\\[^\n]|[^\\\n{d}])*){d}" for d in (r"\|", *"/#,@!%")
    )
    command = rf"[pPdDnNgGhHxz=l]|[qQ]\d*+|(?:{substitutions})[gpiI\d]*+|y/[^/\\\n\[]*+/[^/\\\n\[]*+/"
    if with_files:
        command += r"|[aic](?>(?:\\\n)?)(?>(?:[^\\\n]|\\.)+)|[rRwW] [^\n]++"
    selector = rf"(?:{address}(?: *+, *+(?:{address}|[+~]\d+))?)? *+!? *+"
    return re.compile(rf"(?>(?:[\s;}}]++|{selector}(?:\{{|(?:{command}) *+(?=[;}}\n]|\Z)))*)", re.ASCII)


def sed_only_prints(script: str) -> bool:
    return bool(_sed_script(False).fullmatch(script))


def sed_runs_nothing(script: str) -> bool:
    return bool(_sed_script(True).fullmatch(script))


_AWK_REACHES_OUT = re.compile(r"system|getline|ENVIRON|ARG[VC]|SYMTAB|PROCINFO|extension|textdomain|@|\\\n")
_AWK_STRING = re.compile(r'"(?>(?:[^"\\\n]|\\.)*)"|(?P<unclosed>"(?s:.*))')
_AWK_COMPARISON = re.compile(r"\((?>(?:(?!print)[^()|;{}])*)\)")
_JQ_REACHES_OUT = re.compile(
    r"(?<![.\w])env\b|\bENV\b|modulemeta|get_search|\A\s*(?:#|import|include|module)"
)


def awk_only_prints(program: str) -> bool:
    """`>` and `|` redirect only after `print` or `printf`; before any, they compare or belong to a regex."""
    code = _AWK_STRING.sub(lambda match: match["unclosed"] or " 0 ", program)
    if re.search(r'[/#"\\]', code):  # With a regex or a comment, it is not certain where the strings are.
        code, statements = program, [program]
    else:
        statements = re.split("[;{}]", _AWK_COMPARISON.sub(lambda match: match[0].replace(">", "<"), code))
    printed = "".join(text.partition("print")[2].replace("||", "").replace(">=", "") for text in statements)
    return not _AWK_REACHES_OUT.search(code) and ">" not in printed and "|" not in printed


def jq_only_prints(program: str) -> bool:
    return not _JQ_REACHES_OUT.search(program)


_STATE_FORMAT = re.compile(
    r"(?>(?:[^{]*\{\{ ?(?:json )?\.(?:State|NetworkSettings|Mounts|Name|Id|Image|Created|RestartCount|Size|"
    r"Config\.Image)[.\w]* ?\}\})+)[^{]*"
)


def inspects_only_state(template: str) -> bool:
    """The rest of what `docker inspect` knows includes a container's environment."""
    return bool(_STATE_FORMAT.fullmatch(template))


SCRIPTS = {
    "sed": sed_only_prints,
    "awk": awk_only_prints,
    "jq": jq_only_prints,
    "inspect": inspects_only_state,
}

_TEXT_FORMAT = re.compile(r"(?!-)(?>(?:[^%\\\x00-\x02]|\\[ntr\\\"']|%%|%-?\d{0,3}(?:\.\d{1,3})?[sd])*)")
_NUMBER = re.compile(rf"-?\d+|{TOKEN}")
_FILE_TESTS = frozenset({"-e", "-f", "-d", "-s", "-r", "-x", "-L", "-h"})


def printf_only_prints(arguments: Sequence[str]) -> bool:
    """`-v` and `%n` assign, and zsh evaluates the argument of `%d` as arithmetic, which can run commands."""
    if not arguments or not _TEXT_FORMAT.fullmatch(arguments[0]):
        return False
    return not re.search(r"%[-\d.]*d", arguments[0]) or all(word.isdigit() for word in arguments[1:])


def tested_paths(arguments: Sequence[str]) -> list[str] | None:
    """The paths that a `test` looks at, or None if it is not one plain comparison."""
    match list(arguments[1:] if arguments[:1] == ["!"] else arguments):
        case [operator, path] if operator in _FILE_TESTS:
            return [path]
        case [] | [_] | ["-n" | "-z", _] | [_, "=" | "==" | "!=", _]:
            return []
        case [left, "-nt" | "-ot" | "-ef", right]:
            return [left, right]
        case [left, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge", right]:
            return [] if _NUMBER.fullmatch(left) and _NUMBER.fullmatch(right) else None
    return None
