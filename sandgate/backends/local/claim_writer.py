"""Writes the supervisor's claims for one writer in one covered folder, and leaves out those that add nothing.

The history closes a claim only after it has asked which calls are unfinished. Until then, a path needs no
second claim. In a folder that the history skips, such as `node_modules`, it keeps no content, so one claim on
a package serves for every name that the package gains or loses.
"""

from sandgate.protocol import claims


class ClaimWriter:
    def __init__(self, token: str, file: int, folder: str, skipped: list[str]) -> None:
        self.token, self.file, self._start = token, file, len(folder)
        self.skipped = [f"/{name}/" for name in skipped]
        self._open: set[str] = set()

    def expect_closing(self) -> None:
        self._open.clear()

    def claim(self, path: str, before: claims.Stamp, source: str, tree: bool) -> None:
        if source or path not in self._open:
            line = claims.line(self.token, path, before, "" if path == source else source, tree)
            claims.append(self.file, line)
            self._open.add(path)

    def package_of(self, path: str) -> str:
        """The folder that holds `path` and lies directly in a skipped one, if any."""
        for name in self.skipped:
            start = path.find(name, self._start)
            end = path.find("/", start + len(name))
            if start >= 0 and end >= 0 and ".git/" not in path[: start + 1]:
                return path[:end]
        return ""

    def claim_package(self, package: str) -> None:
        if package + "/" not in self._open:
            claims.append(self.file, claims.line(self.token, package, None, "", True))
            self._open.add(package + "/")
