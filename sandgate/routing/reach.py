"""Tells whether a sandbox could have chosen the program or the settings that a host command starts with."""

import os
import re

from sandgate.base.folders import within
from sandgate.routing.model import Context, Unproven
from sandgate.workspace import writable

# Programs that git, gh, kubectl and the like start by name.
_HELPER = re.compile(
    r"git(?:-(?:lfs|crypt|upload-pack|receive-pack|(?:credential|remote)-.*))?|ssh(?:-keygen)?|gpg2?|gh|glab|"
    r"sh|bash|env|cat|grep|less|delta|aws|az|gcloud|gke-.*|kubelogin|kubectl-.*|docker-.*|.*-askpass"
)
_SHELL_SCRIPTS = ("gcloud", "gsutil", "bq", "az")  # These start Python and the system's tools by name.
_LONGEST_PATH = 4096
_MOST_PATHS = 1000


class SandboxReach:
    """Serves one verdict, and looks at a bounded number of paths. Each `require_` method raises Unproven."""

    def __init__(self, context: Context) -> None:
        self.context, self.view, self.workspace = context, context.view, str(context.workspace)
        self.exposed = context.background
        """A sandboxed command may run between the verdict and the part that is being judged."""
        self._path = context.env.get("PATH", os.defpath).split(":")
        self._resolved: dict[str, tuple[str, list[str]]] = {}

    @property
    def unsteady(self) -> bool:
        """Whether a sandbox could change files between the verdict and the run."""
        return self.exposed or self.view.busy()

    def resolve(self, path: str) -> tuple[str, list[str]]:
        """The real path, and where each link on the way to it lies."""
        if path not in self._resolved:
            if len(path) > _LONGEST_PATH or len(self._resolved) > _MOST_PATHS:
                raise Unproven("it involves too many paths to check quickly")
            real, links = writable.resolve(path)
            self._resolved[path] = real, [link for link, _ in links]
        return self._resolved[path]

    def in_workspace(self, path: str) -> bool:
        """Both as written and as resolved, and through no link that lies elsewhere, such as in /proc."""
        real, links = self.resolve(path)
        return all(within(step, self.workspace) for step in (os.path.normpath(path), real, *links))

    def writable(self, path: str) -> bool:
        """Whether a sandbox can change what `path` leads to."""
        real, links = self.resolve(path)
        turns = [self.resolve(path[: turn.start()] or "/")[0] for turn in re.finditer(r"/\.\.(?=/|$)", path)]
        return any(within(s, self.workspace) or self.view.writable(s) for s in (real, *links, *turns))

    def require_own(self, name: str, cwd: str) -> None:
        """What the shell finds under `name`, if anything, lies beyond every sandbox's reach."""
        if not name.isprintable():
            raise Unproven("its program is not known beforehand")
        for folder in [""] if "/" in name else self._path:
            found = os.path.join(cwd, folder, name)
            if "/" in name or os.access(found, os.X_OK):
                if self.writable(found):
                    raise Unproven(f"`{name}` is {os.path.normpath(found)}, which a sandbox can write")
                if "/shims/" in found:
                    raise Unproven(f"`{name}` is a shim, and the workspace can choose what it runs")
                if not os.path.isdir(found):
                    return
            if self.writable(os.path.join(cwd, folder)) and self.unsteady:
                raise Unproven(f"a sandboxed process could put its own `{name}` on PATH")

    def require_own_helpers(self, program: str, cwd: str) -> None:
        """The same holds for the programs that a tool starts in turn, such as ssh for git."""
        for folder in (os.path.join(cwd, folder) for folder in self._path):
            try:
                names = os.listdir(folder) if self.writable(folder) else []
            except OSError:
                continue
            for name in names:
                if _HELPER.fullmatch(name) or (program in _SHELL_SCRIPTS and _is_standard(name)):
                    self.require_own(name, cwd)

    def require_own_settings(self, variables: str, cwd: str) -> None:
        """None of these variables points a tool at settings or code that a sandbox can write."""
        for name in variables.split():
            value = self.context.env.get(name)
            for path in value.split(":") if value else ():
                # In a search path, an empty entry is the current folder.
                named = path != os.devnull and (path or name.endswith("PATH"))
                if named and self.writable(os.path.join(cwd, path)):
                    raise Unproven(f"${name} names a file that a sandbox can write")


def _is_standard(name: str) -> bool:
    return name.startswith("python") or any(os.path.exists(f"{top}/{name}") for top in ("/usr/bin", "/bin"))
