"""Variables that a command wanted, and that were taken out as secrets."""

import re
from collections.abc import Iterator

from sandgate.base import secrets
from sandgate.execution.explanations.evidence import Evidence
from sandgate.grants import secret_hosts
from sandgate.shell import mentions

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def explain(evidence: Evidence) -> Iterator[tuple[str, str]]:
    given, inside = evidence.policy.env, evidence.command.env
    for name in sorted(given.keys() - inside.keys()):
        secret = secrets.secret_name(name) or secrets.secret_value(given[name])
        if secret and _NAME.fullmatch(name) and _wanted(name, evidence):
            yield (
                f"variable {name}",
                f"${name} looks secret, so it is not set in the sandbox. For an API key, the user can run: "
                f"sandgate allow --secret {name}{'' if name in secret_hosts.KNOWN else ' --to HOST'}. "
                f"To pass in the value itself: sandgate allow --env {name}",
            )


def _wanted(name: str, evidence: Evidence) -> bool:
    read = [evidence.errors if evidence.failed else "", *evidence.scripts.values()]
    if name in evidence.text:
        if re.search(rf"(?<![\w-]){name}=(?![\"']?\$\{{?{name}\b)", evidence.text):
            return False  # It sets its own.
        for call in evidence.calls:
            words = " ".join([*call.assignments, *call.words, *call.files])
            if re.search(rf"\$\{{?#?{name}\b", words):
                return True
            if call.program == "printenv" or mentions.runs_code(call):
                read += [words, call.stdin]
    return any(name in text and re.search(rf"\b{name}\b", text) for text in read)
