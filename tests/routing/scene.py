"""A real home and git project to route commands in, with a view whose answers a test can set."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from sandgate.base.folders import within
from sandgate.config import Config, schema
from sandgate.git.remotes import GitSettings
from sandgate.routing.model import AgentRules, Context
from sandgate.routing.route import route

ORIGIN = "git@example.invalid:team/app.git"
SECRET = "canary-4f1d"
WRAP = "/opt/sandbox_exec --routed s1 -c"


@dataclass
class View:
    workspace: Path
    is_busy: bool = False
    changes: tuple = ()
    has_gateway: bool = True
    has_gh: bool = True
    settings: tuple = (("remote.origin.url", ORIGIN),)
    changed_remotes: tuple = ()
    installed: tuple = ()
    shares_files: bool = True
    removes_mounts: bool = True

    def writable(self, path):
        return within(path, self.workspace)

    def differs_inside(self, program):
        return program in self.installed

    def busy(self):
        return self.is_busy

    def git_settings(self, repository):
        return GitSettings(self.settings, frozenset(self.changed_remotes))

    def git_changes(self, folder):
        return self.changes


class Scene:
    def __init__(self, home):
        self.home, self.project = home, home / "project"
        self.view = View(self.project)
        self.env = {"HOME": str(home), "PATH": "/usr/bin:/bin"}
        self.executor = Path("/opt/sandbox_exec")
        for name in ("README.md", "src/main.py", "src/other.py", "docs/guide.md"):
            self.write(name, f"{name}\nmain\n")
        self.write(".env", f"KEY={SECRET}\n")
        (self.project / "link-to-key").symlink_to(self.write("../.ssh/key", SECRET))
        (self.project / "links").mkdir()
        (self.project / "links/main.py").symlink_to("../.env")
        subprocess.run(["git", "init", "-q", "-b", "main", self.project], env=self.env, check=True)

    def write(self, name, text="", mode=0o644):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path.resolve()

    def route(
        self,
        command,
        *,
        routing=None,
        sandbox=None,
        network=None,
        cwd="",
        deny=(),
        ask=(),
        allow=(),
        **options,
    ):
        config = schema.overlay(
            Config(), {"routing": routing or {}, "sandbox": sandbox or {}, "network": network or {}}
        )
        rules = AgentRules(tuple(deny), tuple(ask), tuple(allow))
        place = (self.project / cwd, self.home, self.project, self.env)
        return route(command, Context(*place, config, self.view, self.executor, "s1", rules, **options))

    def verdict(self, command, **options):
        return self.route(command, **options).verdict
