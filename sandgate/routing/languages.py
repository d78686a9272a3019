"""Recognises the parts of sed, awk, printf and test that run no other program, for the strict allowlist."""

import functools
import re
from collections.abc import Sequence


def _sed_regex(delimiter: str) -> str:
    # seds disagree on a delimiter inside brackets, so none may be there.
    bracket = rf"\[\^?+\]?+(?>(?:\[:\w+:\]|[^\]\[\n{delimiter}])*)\]"
    return rf"(?>(?:\\[^\nc]|{bracket}|[^\\\[\n{delimiter}])*){delimiter}"


@functools.cache
def _sed_script() -> re.Pattern[str]:
    address = rf"(?:\d+(?:~\d+)?|\$|/{_sed_regex('/')}I?)"
    substitutions = "|".join(
        rf"s{d}{_sed_regex(d)}(?>(?:\\[^\n]|[^\\\n{d}])*){d}" for d in (r"\|", *"/#,@!%")
    )
    command = rf"[pPdDnNgGhHxz=l]|[qQ]\d*+|(?:{substitutions})[gpiI\d]*+|y/[^/\\\n\[]*+/[^/\\\n\[]*+/"
    command += r"|[aic](?>(?:\\\n)?)(?>(?:[^\\\n]|\\.)+)|[rRwW] [^\n]++"
    selector = rf"(?:{address}(?: *+, *+(?:{address}|[+~]\d+))?)? *+!? *+"
    return re.compile(rf"(?>(?:[\s;}}]++|{selector}(?:\{{|(?:{command}) *+(?=[;}}\n]|\Z)))*)", re.ASCII)


def sed_runs_nothing(script: str) -> bool:
    return bool(_sed_script().fullmatch(script))


_AWK_REACHES_OUT = re.compile(r"system|getline|ENVIRON|ARG[VC]|SYMTAB|PROCINFO|extension|textdomain|@|\\\n")
_AWK_STRING = re.compile(r'"(?>(?:[^"\\\n]|\\.)*)"|(?P<unclosed>"(?s:.*))')
_AWK_COMPARISON = re.compile(r"\((?>(?:(?!print)[^()|;{}])*)\)")


def awk_only_prints(program: str) -> bool:
    """`>` and `|` redirect only after `print` or `printf`; before any, they compare or belong to a regex."""
    code = _AWK_STRING.sub(lambda match: match["unclosed"] or " 0 ", program)
    if re.search(r'[/#"\\]', code):  # With a regex or a comment, it is not certain where the strings are.
        code, statements = program, [program]
    else:
        statements = re.split("[;{}]", _AWK_COMPARISON.sub(lambda match: match[0].replace(">", "<"), code))
    printed = "".join(text.partition("print")[2].replace("||", "").replace(">=", "") for text in statements)
    return not _AWK_REACHES_OUT.search(code) and ">" not in printed and "|" not in printed


_TEXT_FORMAT = re.compile(r"(?!-)(?>(?:[^%\\\x00-\x02]|\\[ntr\\\"']|%%|%-?\d{0,3}(?:\.\d{1,3})?[sd])*)")
_NUMBER = re.compile(r"-?\d+")
_FILE_TESTS = frozenset({"-e", "-f", "-d", "-s", "-r", "-x", "-L", "-h"})


def printf_only_prints(arguments: Sequence[str]) -> bool:
    """`-v` and `%n` assign, and zsh evaluates the argument of `%d` as arithmetic, which can run commands."""
    if not arguments or not _TEXT_FORMAT.fullmatch(arguments[0]):
        return False
    return not re.search(r"%[-\d.]*d", arguments[0]) or all(word.isdigit() for word in arguments[1:])


def is_plain_test(arguments: Sequence[str]) -> bool:
    """Whether a `test` is one comparison, with nothing that the shell would evaluate."""
    match list(arguments[1:] if arguments[:1] == ["!"] else arguments):
        case [operator, _]:
            return operator in (*_FILE_TESTS, "-n", "-z")
        case [] | [_] | [_, "=" | "==" | "!=" | "-nt" | "-ot" | "-ef", _]:
            return True
        case [left, "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge", right]:
            return bool(_NUMBER.fullmatch(left) and _NUMBER.fullmatch(right))
    return False
