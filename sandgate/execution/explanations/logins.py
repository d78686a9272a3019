"""A script that wanted one of the user's logins, which only a command that names the tool is given."""

import re
import shlex
from collections.abc import Iterator

from sandgate.execution.explanations.evidence import Evidence
from sandgate.grants import Kind

_SIGNS: dict[Kind, tuple[str, re.Pattern[str]]] = {
    "forge": ("gh", re.compile(r"please run: +gh auth login|set the GH_TOKEN environment variable")),
    "publish": ("npm publish", re.compile(r"(?i)npm err(?:or|!) code ENEEDAUTH")),
}


def explain(evidence: Evidence) -> Iterator[tuple[str, str]]:
    given = {grant.kind for grant in evidence.command.grants}
    # A script often goes on after such a failure, and ends well.
    output = evidence.output if evidence.scripts else evidence.errors
    for kind, (tool, sign) in _SIGNS.items():
        if kind not in given and sign.search(output):
            command = shlex.quote(evidence.text) if len(evidence.text) < 80 else "COMMAND"
            yield (
                f"login {kind}",
                f"{tool} has the user's login only when the command itself names it. For a script, check "
                f"what it has done so far, then use: sandgate with {kind} -c {command}",
            )
