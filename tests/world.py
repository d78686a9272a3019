"""A throwaway user: a home with Sandgate's launchers in it, and a git project."""

import functools
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from sandgate import client
from sandgate.backends.local import supervisor
from sandgate.base import builds, safefs
from sandgate.base.folders import Folders
from sandgate.installer import launchers, native, supervisor_loop
from tests import payloads

CHECKOUT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("SANDGATE_TEST_TOOLS", CHECKOUT / ".test-tools"))


def wait_for(condition, seconds=20):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def processes(marker):
    """The pids on this machine whose command line holds `marker`."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            if marker.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
        except OSError:
            continue
    return found


@functools.cache
def compiled_launcher(sanitized=False):
    """Built once for the whole run. Under the sanitizers, any fault ends the process."""
    options = ["-O1", "-Wall", "-Wextra", "-Werror"]
    options += (
        ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if sanitized else ["-static", "-s"]
    )
    with tempfile.TemporaryDirectory() as root:
        return native.build(Folders(*[Path(root).resolve()] * 4), {}, options)


@functools.cache
def compiled_loop():
    with tempfile.TemporaryDirectory() as root:
        where = Folders(*[Path(root).resolve()] * 4)
        return supervisor_loop.build(where, {}, ["-O2", "-Wall", "-Wextra", "-Werror"])


class World:
    def __init__(self, root, home="home"):
        self.root = root
        self.home = root / home
        self.project = self.home / "project"
        self.project.mkdir(parents=True)
        local = self.home / ".local"
        self.folders = Folders(
            self.home, self.home / ".config/sandgate", local / "state/sandgate", local / "share/sandgate"
        )
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{self.folders.commands}:/usr/local/bin:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
        }
        launchers.write(self.folders)
        (self.home / ".gitconfig").write_text(
            "[user]\nname = Test User\nemail = test@example.invalid\n[init]\ndefaultBranch = main\n"
        )
        self.git("init", "-q")

    def use_compiled_loop(self):
        """In the supervisors of the sandboxes that start from now on."""
        safefs.PrivateFolder(self.folders.state).close()
        builds.keep(supervisor.library(self.folders), compiled_loop())

    def use_launcher(self, sanitized=False):
        """In place of the Python clients. The daemon is started, as the launcher would leave that to them."""
        launchers.write(self.folders, program=compiled_launcher(sanitized))
        client.call("status", self.env)

    def close(self):
        client.shut_down(self.env)

    def start(self, *argv, cwd=None, env=None, **options):
        """A process of this user's on the host, with pipes."""
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            list(map(str, argv)), cwd=cwd or self.project, env=self.env | (env or {}), **(streams | options)
        )

    def run(self, *argv, input="", **options):
        """Run a program on the host. Output is text, or bytes if `input` is."""
        text = {"text": True, "errors": "replace"} if isinstance(input, str) else {}
        with self.start(*argv, **text, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=150)
            finally:
                process.kill()
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def exec(self, *arguments, **options):
        return self.run(self.folders.executor, *arguments, **options)

    def sh(self, command, *arguments, **options):
        """Run a shell command in the kept-alive sandbox."""
        return self.exec("--keep-alive", *arguments, "-c", command, **options)

    def attempt(self, command, *arguments, keep_alive=True, **options):
        """`sh` for a command that is to be blocked. The test fails unless its shell ran to the end."""
        mark = f"ran-{os.urandom(4).hex()}\n"
        script = f"{command}\nattempted=$?; printf %s '{mark}'; exit $attempted"
        result = self.exec(*["--keep-alive"] * keep_alive, *arguments, "-c", script, **options)
        assert mark in result.stdout, f"the command did not run: {result}"
        result.stdout = result.stdout.replace(mark, "")
        return result

    def hook(self, command, agent="claude", *, cwd=None, env=None, **fields):
        """The hook's answer to a shell call, as a `payloads.Reply`. `fields` go to `payloads.shell_call`."""
        payload = payloads.shell_call(agent, command, cwd or self.project, **fields)
        return payloads.Reply(command, self.send(payload, agent, cwd=cwd, env=env))

    def send(self, payload, *arguments, **options):
        """Give the hook any payload."""
        return self.run(self.folders.hook, *(arguments or ["claude"]), input=json.dumps(payload), **options)

    def through_hook(self, command, agent="claude", *, cwd=None, env=None, input="", **fields):
        """Run a command as an agent would whose user says yes to every prompt."""
        reply = self.hook(command, agent, cwd=cwd, env=env, **fields)
        assert reply.permission != "deny", reply.reason
        # From a file, since the answer may be longer than one argument can be.
        script = self.write(self.root / f"call-{os.urandom(4).hex()}.sh", reply.command)
        shell = (self.env | (env or {}))["SHELL"]
        return self.run(shell, script, cwd=cwd, env=env, input=input)

    def sandgate(self, *arguments, compiles=False, **options):
        if arguments[:1] == ("install",) and "--dry-run" not in arguments and not compiles:
            native.keep(self.folders, compiled_launcher())
        return self.run(self.folders.commands / "sandgate", *arguments, **options)

    def report(self, *arguments, **options):
        result = self.sandgate(*arguments, "--json", **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def git(self, *arguments, **options):
        result = self.run("git", *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def commit(self, files):
        for name, text in files.items():
            self.write(self.project / name, text)
        self.git("add", "-A")
        self.git("commit", "-qm", "change")

    def write(self, path, text, mode=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if mode is not None:
            path.chmod(mode)
        return path

    def configure(self, text):
        self.write(self.folders.config_file, text)
