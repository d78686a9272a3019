"""What the forges' CLIs must meet, beyond their tables, to only read from the user's own server."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sandgate.routing import git, languages, programs
from sandgate.routing.files import Files
from sandgate.routing.model import Unproven
from sandgate.routing.options import Arguments
from sandgate.routing.values import ANY_TEXT, TOKEN, fits
from sandgate.workspace import locate

_REPOSITORY = r"[\w.-]+(/[\w.-]+)?"
_TOKENS = (".number", ".nameWithOwner", ".owner.login", ".headRefOid", ".[0].number", ".[0].databaseId")
# Without `operationName`, a document holds one operation. gh fills in a placeholder such as `{branch}`.
_MUTATION = re.compile(
    rf"mutation|subscription|^operationName|^[^=]*{TOKEN}|^query=(?!\s*(?:query\b|\{{(?![\w{TOKEN}]*\}})))"
)
_PLACEHOLDER = re.compile(rf"[{{:](?:owner|repo|branch|{TOKEN})")


def prove(files: Files, name: str, arguments: Arguments, cwd: str) -> str:
    """Return what is known of the output. Raises Unproven."""
    filters = arguments.values("-q --jq")
    if not all(languages.jq_only_prints(text) and TOKEN not in text for text in filters):
        raise Unproven("its jq filter can read the environment")
    repositories = arguments.values("-R --repo")
    if not all(fits(_REPOSITORY, repository) for repository in repositories):
        raise Unproven("it names another server")
    fields = arguments.values("-f -F --field --raw-field") if name == "gh api" else []
    if name == "gh api":
        _prove_api(arguments, fields)
    names_repository = repositories or name.startswith(("gh api", "gh search", "gh auth"))
    if not names_repository or (
        name == "gh api" and any(map(_PLACEHOLDER.search, arguments.operands + fields))
    ):
        _prove_repository(files, cwd)
    is_token = name != "gh api" and len(filters) == 1 and filters[0] in _TOKENS
    return TOKEN if is_token else ANY_TEXT


def prove_glab(files: Files, cwd: str) -> None:
    """GitLab's also reads settings from the git folder."""
    _prove_repository(files, cwd)
    found = locate.at(Path(git.top_level(files.resolve(".", cwd)[0]) or cwd))
    if any(
        os.path.lexists(f"{folder}/glab-cli") for folder in (found.git_dir, found.common_dir, f"{cwd}/.git")
    ):
        raise Unproven("the repository has settings for glab, which a sandbox can write")


def _prove_repository(files: Files, cwd: str) -> None:
    """They run git to learn the repository and its server."""
    programs.require_own(files, "git", cwd)
    git.require_trust(files, files.resolve(".", cwd)[0])


def _prove_api(arguments: Arguments, fields: Sequence[str]) -> None:
    methods = {method.upper() for method in arguments.values("-X --method")}
    is_query = arguments.operands == ["graphql"] and not any(map(_MUTATION.search, fields))
    # With a field and no method, gh sends a POST.
    if methods - {"GET"} or (
        fields and not is_query and (not methods or "graphql" in arguments.operands[0:1])
    ):
        raise Unproven("it is not a GET request or a GraphQL query")
    if any("=@" in field.replace(TOKEN, "") for field in fields):
        raise Unproven("it sends a file")
    if not all(re.match(r"(?i)accept:|x-github-api-version:", h) for h in arguments.values("-H --header")):
        raise Unproven("its headers may change the request")
