"""What a call of gh needs of the forge. A wrong guess costs only a refusal: the gateway sees each request."""

import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import unquote

from sandgate.grants import ANY, Grant, forge
from sandgate.routing.model import Context, Need
from sandgate.shell.scan import Call

_API_VALUED = {
    "-X": "method", "--method": "method", "-f": "field", "-F": "field", "--field": "field",
    "--raw-field": "field", "--input": "field",
    **dict.fromkeys(("-H", "--header", "-q", "--jq", "-t", "--template", "-p", "--preview"), ""),
    **dict.fromkeys(("--hostname", "--cache"), ""),
}  # fmt: skip
_OWN_LOGIN = re.compile(r"(?:GH|GITHUB)_(?:ENTERPRISE_TOKEN|TOKEN|CONFIG_DIR)=")
_UNCERTAIN_PATH = re.compile(r"(?:^|/)\.\.?/|\w//|\{branch\}|:branch")
_API_ROOT = re.compile(r"^(?:https?://[^/]+(?:/api/v3|/api(?=/graphql))?)?/*")


def runs_inside(call: Call, context: Context) -> bool:
    return context.runs_gh and writes(call) is not None


def needs(call: Call, context: Context, folders: Collection[str]) -> Iterator[Need]:
    if not context.runs_gh or (acts := writes(call)) is None:
        return
    yield Need(call, (Grant("forge", forge.READ),), "read the forge with your login", asks=False)
    if named := re.match(
        r"repo clone (?:https://github\.com/)?([\w.-]+/[\w.-]+)(?: |$)", " ".join(call.words[1:])
    ):
        url = f"https://github.com/{named[1]}"
        yield Need(call, (Grant("fetch", url),), f"fetch {url}", asks=False)
    if acts:
        grants = tuple(Grant("forge", act) for act in acts)
        effect = Grant("forge", ANY if ANY in acts else " and ".join(acts)).effect
        # What is not known widens the grant beyond any request that an allow rule was written for.
        yield Need(call, grants, effect, by_rule=not any(act == ANY or "**" in act for act in acts))


def writes(call: Call) -> list[str] | None:
    """Its writes, or None if it cannot work inside."""
    words = call.words[1:]
    while words and words[0].startswith(("-R", "--repo")):
        words = words[2 if words[0] in ("-R", "--repo") else 1 :]
    given = set(_options(words))
    names = {" ".join(words[:1]), " ".join(words[:2])}
    opens_browser = "--web" in given or ("-w" in words and not names & {"run list", "run ls"})
    shows_token = "auth" in names and given & {"-t", "--show-token"}
    if opens_browser or shows_token or "--help" in given or any(map(_OWN_LOGIN.match, call.assignments)):
        return None
    if "api" in names:
        return _api(words[1:])
    if names & set(forge.table().reads):
        return []
    name = " ".join(words[:2]).replace(" new", " create")
    return [
        write.does
        for write in forge.table().writes
        if any(_is_needed(command.split(), name, given) for command in write.commands)
    ] or None


def only_reads(arguments: Sequence[str]) -> bool:
    """For `gh api` on the host, where no gateway sees what its path comes to."""
    paths = (unquote(word.partition("?")[0]) for word in arguments)
    return not _api(arguments) and not any(map(_UNCERTAIN_PATH.search, paths))


def _is_needed(command: Sequence[str], name: str, given: set[str]) -> bool:
    return " ".join(command[:2]) == name and (not command[2:] or not given.isdisjoint(command[2:]))


def _options(words: Sequence[str]) -> Iterator[str]:
    for word in words:
        if re.match(r"--[\w-]+(?:=|$)", word):
            yield word.partition("=")[0]
        elif re.fullmatch(r"-[a-zA-Z]{1,4}", word):
            yield from (f"-{letter}" for letter in word[1:])
        elif re.match(r"-[a-zA-Z]", word):
            yield word[:2]


def _api(words: Sequence[str]) -> list[str]:
    values: dict[str, list[str]] = {"method": [], "field": [], "endpoint": [], "": []}
    pending = iter(words)
    for word in pending:
        option, _, attached = word.partition("=") if word[:2] == "--" else (word[:2], "", word[2:])
        if option in _API_VALUED:
            values[_API_VALUED[option]].append(attached.removeprefix("=") or next(pending, ""))
        elif not word.startswith("-"):
            values["endpoint"].append(word)
    path = _API_ROOT.sub("", "".join(values["endpoint"][:1])).partition("?")[0].partition("#")[0].rstrip("/")
    if (decoded := unquote(path)).isprintable():  # As the gateway will see it.
        path = decoded
    if path == "graphql":
        query = next((field[6:] for field in values["field"] if field.startswith("query=")), "")
        if not any(word in query for word in ("mutation", *forge.table().secret_fields)):
            return []
        with contextlib.suppress(ValueError):
            return forge.graphql_acts(query)
        return [ANY]
    method = (values["method"] or ["POST" if values["field"] else "GET"])[-1].upper()
    if forge.is_read(method, path):
        return []
    # gh fills in `{owner}` and the like, and a variable or a branch may hold slashes.
    parts = ["*" if re.fullmatch(r"\{(?:owner|repo)\}|:owner|:repo", one) else one for one in path.split("/")]
    path = "/".join("**" if re.search(r"[${`]", one) else one for one in parts)
    return [forge.request(method, path) if method.isalpha() else ANY]
