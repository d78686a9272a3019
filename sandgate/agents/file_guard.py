"""Judges a call of the agent's own file tools, which run on the host, by what a sandbox would be allowed.

It only objects: a call that it passes is left to the agent's own rules. Each path is judged as the kernel
would resolve it, and as a tool that first removes `..` would. The agent opens the file afterwards, so a
process that swaps a link in between is not stopped.
"""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sandgate.base.folders import within
from sandgate.control import host_effects, messages
from sandgate.hooks.protocol import FileCall
from sandgate.policy import Policy, control_files, grants, secret_files
from sandgate.routing.model import Decision
from sandgate.routing.rewrite import quote
from sandgate.tmpshare import rules as tmp_rules
from sandgate.workspace import hidden, locate, writable

_PROCESS = re.compile(r"/proc/(\d+|self|thread-self)(/|$)")
_USE_SHELL = "Search a narrower folder, or use rg or grep in the shell"


@dataclass
class FileGuard:
    policy: Policy
    settings_files: Sequence[str]
    """Those that the agent reads its rules from."""

    def objection(self, call: FileCall) -> Decision | None:
        """A refusal of any path, or else one question that names all that need it."""
        if call.guesses:
            return Decision(
                "deny", f"{call.tool} was refused: {call.paths[0]} does not exist. Give the whole path"
            )
        spellings = dict.fromkeys(one for path in call.paths for one in (str(path), os.path.normpath(path)))
        questions = []
        for path in spellings:
            real, links = writable.resolve(path)
            steps = [real, *(link for link, _ in links)]
            if refusal := self._refusal(call, real, [*steps, os.path.normpath(path)]):
                return Decision("deny", f"{call.tool} was refused: {refusal}")
            questions.append(self._writing(real, steps) if call.access == "write" else self._following(steps))
        asked = "; ".join(dict.fromkeys(filter(None, questions)))
        return Decision("ask", f"this {asked}") if asked else None

    def _refusal(self, call: FileCall, real: str, steps: list[str]) -> str | None:
        if within(real, self.policy.folders.state) and not writable.covers(self._trees, real):
            return f"{real} is Sandgate's own state. `sandgate log` and `sandgate status` report on it"
        if any(map(_PROCESS.match, steps)):
            return "a process's files in /proc may hold credentials. Read them in the shell"
        if call.access == "write":
            return None
        if self._is_hidden(real):
            return f"{self._short(real)} is hidden by sandbox.hide. Only the user can change that"
        found = next(filter(self._is_credential, steps), None)
        if found and not writable.covers(self._opened(found), real):
            return f"{found} holds credentials. The user can open it with `sandgate allow {quote(real)}`"
        if call.access == "search" and (found := next(self._closed_below(real, call.suffixes), None)):
            return f"the search would read {self._short(found)}, which is kept from the agent. {_USE_SHELL}"
        return None

    def _following(self, steps: list[str]) -> str | None:
        real, *links = steps
        planted = writable.places(self.policy.folders) | self._writable
        link = next((link for link in links if writable.covers(planted, link)), None)
        if link is None or writable.covers(self._readable, real):
            return None
        return f"follows the link {self._short(link)} out of the workspace, to {real}"

    def _writing(self, real: str, steps: list[str]) -> str | None:
        name, folders = self._short(real), self.policy.folders
        settings = (*self.settings_files, str(folders.config_file))
        if real in map(os.path.realpath, settings):
            return f"writes {name}, which holds Sandgate's or the agent's settings"
        if any(host_effects.acts_on_host(step, self.policy, self._trees) for step in steps):
            return f"writes {name}, which programs on the host act on"
        if self._is_hidden(real):
            return f"writes {name}, which sandbox.hide hides"
        if writable.covers(self._writable, real):
            return None
        if (self._is_scratch(real) or self._is_note(real)) and not self._following(steps):
            return None
        return f"writes {real}, outside the workspace (`sandgate allow --write PATH` opens a folder)"

    @functools.cached_property
    def _trees(self) -> list[str]:
        return grants.worktrees(self.policy)

    @functools.cached_property
    def _writable(self) -> set[str]:
        return {*self._trees, *grants.opened(self.policy, write=True).values()}

    @functools.cached_property
    def _readable(self) -> set[str]:
        return {*self._writable, *self._hiding, *grants.opened(self.policy, write=False).values()}

    @functools.cached_property
    def _hiding(self) -> list[str]:
        """The folders in which `sandbox.hide` counts."""
        return [self._trees[0], *grants.other_worktrees(self.policy)]

    @functools.cached_property
    def _credentials(self) -> set[str]:
        names = (*locate.CREDENTIAL_FOLDERS, *secret_files.IN_HOME)
        paths = {f"{self.policy.folders.home}/{name}" for name in names}
        return paths | {os.path.realpath(path) for path in paths if os.path.exists(path)}

    def _is_credential(self, path: str) -> bool:
        """Outside the home folder a name says too little: most `.pem` files there are public."""
        home = str(self.policy.folders.home)
        if writable.covers(self._trees, path):
            return False
        if writable.covers(self._credentials, path):
            return True
        if within(path, home):
            return secret_files.is_secret(path[len(home) :])
        return path.startswith("/tmp/") and not tmp_rules.may_enter(path.removeprefix("/tmp/"))

    def _opened(self, credential: str) -> set[str]:
        """Opening `~/.config` does not open the logins in it."""
        if not writable.covers(self._credentials, credential):
            return self._readable
        return {path for path in self._readable if writable.covers(self._credentials, path)}

    def _is_hidden(self, real: str) -> bool:
        if not (patterns := self.policy.config.sandbox.hide):
            return False
        names = (real[len(top) + 1 :] for top in self._hiding if real.startswith(f"{top}/"))
        return any(hidden.matcher(patterns)(name + "/" * os.path.isdir(real)) for name in names)

    def _closed_below(self, folder: str, suffixes: tuple[str, ...]) -> Iterator[str]:
        """What a search there may not read. Ignore files do not count, since a call can lift them."""
        found = []
        if not writable.covers(self._trees, folder):
            known = sorted({str(self.policy.folders.state), "/proc", *self._credentials})
            found = [path for path in known if within(path, folder) and os.path.exists(path)]
            if os.access(folder, os.R_OK) and os.path.isdir(folder):
                found += filter(self._is_credential, (f"{folder}/{name}" for name in os.listdir(folder)))
            found = [path for path in found if not writable.covers(self._opened(path), path)]
        for top in self._hiding:
            if within(top, folder) or within(folder, top):
                names, _ = hidden.search(top, self.policy.config.sandbox.hide)
                found += [path for name in names if within(path := f"{top}/{name}", folder)]
        return (one for one in found if not suffixes or one.lower().endswith(suffixes) or os.path.isdir(one))

    def _is_scratch(self, real: str) -> bool:
        folders, env = self.policy.folders, self.policy.env
        temporary = ("/tmp", "/var/tmp", env.get("TMPDIR", ""))
        own = (folders.home, folders.config, folders.data)
        return any(
            within(real, top) and not any(within(real, one) and within(one, top) for one in own)
            for top in map(os.path.realpath, filter(os.path.isabs, temporary))
        )

    def _is_note(self, real: str) -> bool:
        files = self.policy.agent_files
        return any(within(real, os.path.realpath(top)) for top in files.scratch) or any(
            within(real, top) and control_files.is_note(real[len(top) :])
            for top in map(os.path.realpath, files.notes)
        )

    def _short(self, path: str) -> str:
        return messages.short(path, self._trees[0])
