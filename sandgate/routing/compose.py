"""Proves that the files which `docker compose` loads, and a sandbox can write, lead it to nothing else."""

import os
import re
from pathlib import Path

from sandgate.base import safefs, secrets
from sandgate.routing.files import Files
from sandgate.routing.model import Unproven

_NAMES = [".env"] + [
    f"{stem}{override}.{ending}"
    for stem in ("compose", "docker-compose")
    for override in ("", ".override")
    for ending in ("yaml", "yml")
]
_SETTING = r"COMPOSE_(?!PROJECT_NAME|PROFILES)"
# Its errors quote what it loads. Escapes, tags and UTF-16 could spell any of these keys.
_LEADS_ON = re.compile(
    r"include|extends|label_file|env_file(?!:\s+(?:- +)?(?:\./)?\.env *\n\s*(?:[\w-]+:\s|\Z))|"
    rf"{_SETTING}|DOCKER_|\\|(?<!\w)!|\0"
)


def prove(files: Files, cwd: str) -> None:
    """Raises Unproven."""
    env = files.context.env
    if any(re.match(_SETTING, name) for name in env):
        raise Unproven("a COMPOSE_ variable changes what it loads")
    withheld = [
        name for name, value in env.items() if secrets.secret_name(name) or secrets.secret_value(value)
    ]
    starts = (Path(cwd), Path(files.resolve(".", cwd)[0]))  # It climbs from $PWD, links and all.
    folders = dict.fromkeys(folder for start in starts for folder in (start, *start.parents))
    for path in (str(folder / name) for folder in folders for name in _NAMES):
        if (files.unsteady or os.path.lexists(path)) and files.writable(path, cwd):
            try:
                text = safefs.read(files.look(path, cwd)).decode("latin-1")
            except OSError:
                raise Unproven(f"{path} cannot be checked") from None
            if _LEADS_ON.search(text) or any(name in text for name in withheld):
                raise Unproven(f"{path} may make it load other files or secret variables")
