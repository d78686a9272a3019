"""Proves that the host will not start a program that a sandbox could have supplied."""

import os
import re

from sandgate.routing.files import Files
from sandgate.routing.model import Unproven

# Programs that git, gh, kubectl and the like start by name.
_HELPER = re.compile(
    r"git(?:-(?:lfs|crypt|upload-pack|receive-pack|(?:credential|remote)-.*))?|ssh(?:-keygen)?|gpg2?|gh|glab|"
    r"sh|bash|env|cat|grep|less|delta|aws|az|gcloud|gke-.*|kubelogin|kubectl-.*|docker-.*|.*-askpass"
)
_SHELL_SCRIPTS = ("gcloud", "gsutil", "bq", "az")  # These start Python and the system's tools by name.


def _path(files: Files) -> list[str]:
    return files.context.env.get("PATH", os.defpath).split(":")


def require_own(files: Files, name: str, cwd: str) -> None:
    """Prove that what the shell finds under `name`, if anything, lies beyond every sandbox's reach."""
    if not name.isprintable():
        raise Unproven("its program is not known beforehand")
    for folder in [""] if "/" in name else _path(files):
        found = os.path.join(cwd, folder, name)
        if "/" in name or os.access(found, os.X_OK):
            if files.writable(found, cwd):
                raise Unproven(f"`{name}` is {os.path.normpath(found)}, which a sandbox can write")
            if "/shims/" in found:
                raise Unproven(f"`{name}` is a shim, and the workspace can choose what it runs")
            if not os.path.isdir(found):
                return
        if files.unsteady and files.writable(folder, cwd):
            raise Unproven(f"a sandboxed process could put its own `{name}` on PATH")


def require_own_helpers(files: Files, program: str, cwd: str) -> None:
    """Prove the same of the programs that a tool starts in turn, such as ssh for git."""
    for folder in _path(files):
        if files.writable(folder, cwd):
            try:
                names = os.listdir(os.path.join(cwd, folder))
            except OSError:
                continue
            files.spend(len(names) // 20)
            for name in names:
                if _HELPER.fullmatch(name) or (program in _SHELL_SCRIPTS and _is_standard(name)):
                    require_own(files, name, cwd)


def _is_standard(name: str) -> bool:
    return name.startswith("python") or any(os.path.exists(f"{top}/{name}") for top in ("/usr/bin", "/bin"))


def require_own_settings(files: Files, variables: str, cwd: str) -> None:
    """Prove that none of these variables points a tool at settings or code that a sandbox can write."""
    for name in variables.split():
        value = files.context.env.get(name)
        for path in value.split(":") if value else ():
            # In a search path, an empty entry is the current folder.
            if path != os.devnull and (path or name.endswith("PATH")) and files.writable(path, cwd):
                raise Unproven(f"${name} names a file that a sandbox can write")
