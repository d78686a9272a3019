"""The workspace files that `sandbox.hide` keeps from sandboxes."""

import fnmatch
import functools
import os
from collections.abc import Callable

from sandgate.base.errors import ConfigError


@functools.lru_cache(maxsize=16)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Tests a path within the workspace; a folder's ends with `/`."""
    if not patterns:
        return lambda _: False
    import pathspec

    if negated := [pattern for pattern in patterns if pattern.startswith("!")]:
        # An untrusted project could otherwise uncover what the user hid.
        raise ConfigError(f"sandbox.hide takes no exception such as {negated[0]!r}. Narrow the patterns")
    try:
        return pathspec.GitIgnoreSpec.from_lines(patterns).match_file
    except ValueError as error:
        raise ConfigError(f"sandbox.hide: {error}. Correct the pattern") from None


def depends_on_folder(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether renaming a folder above this hidden path would uncover it."""
    moved = f"elsewhere/{os.path.basename(name)}"
    return "/" in name and not (matcher(patterns)(moved) or matcher(patterns)(moved + "/"))


def search(root: str, patterns: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """The hidden paths within `root`, and the folders whose change could add to them."""
    matches, found, searched, pending = matcher(patterns), [], [], [""] if patterns else []
    while pending:
        folder = pending.pop()
        searched.append(f"{root}/{folder}")
        try:
            with os.scandir(searched[-1]) as entries:
                listing = [(folder + entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
        except OSError:
            continue
        for name, is_folder in listing:
            if matches(name + "/" if is_folder else name):
                found.append(name)
            elif is_folder and os.path.basename(name) not in (".git", "node_modules"):
                pending += [name + "/"] if any(_leads_into(pattern, name) for pattern in patterns) else []
    return found, searched


def _leads_into(pattern: str, folder: str) -> bool:
    """False only where a pattern from the top plainly cannot match below `folder`."""
    if not pattern.startswith("/") or "**" in pattern or "\\" in pattern or "[^" in pattern:
        return True
    parts, names = pattern.strip("/").split("/"), folder.split("/")
    return len(names) < len(parts) and all(map(fnmatch.fnmatchcase, names, parts))
