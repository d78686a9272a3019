"""Answers an agent's prompt in its terminal interface, which runs in a tmux server of the test's own."""

import contextlib
import re
import shlex
import subprocess

from tests.agents import real
from tests.world import wait_for


class Terminal:
    def __init__(self, world, model):
        self.world, self.model = world, model

    def tmux(self, *arguments):
        return self.world.run("tmux", "-S", self.world.root / "tmux", *arguments).stdout

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def expect(self, pattern):
        """The screen, once it shows `pattern`."""
        try:
            return wait_for(lambda: re.search(pattern, self.screen()), seconds=150).string
        except AssertionError:
            raise AssertionError(f"no {pattern!r} on this screen:\n{self.screen()}") from None

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def answer(self, prompt, *, yes, no="Escape"):
        """Returns the screen with `prompt` on it, once the agent has acted on the answer."""

        def gone():  # An interface may ignore keys just after it has drawn a prompt.
            self.press("Enter" if yes else no)
            with contextlib.suppress(AssertionError):
                return wait_for(lambda: not re.search(prompt, self.screen()), seconds=3)

        def sent():  # It may also take an Enter just after other keys for a part of pasted text.
            self.press("Enter")
            with contextlib.suppress(AssertionError):
                return wait_for(lambda: "zebra" in str(self.model.requests[-1]), seconds=5)

        shown = self.expect(prompt)
        try:
            wait_for(gone, seconds=30)
        except AssertionError:
            raise AssertionError(f"{prompt!r} stays on this screen:\n{self.screen()}") from None
        if yes:
            wait_for(lambda: self.model.results, seconds=90)
        else:  # A no ends the turn. The next message reaches the model only after that.
            self.press("zebra")
            self.expect("zebra")
            wait_for(sent, seconds=60)
        return shown


@contextlib.contextmanager
def opened(world, name, steps, *arguments):
    """The agent, started with `arguments` beside a model that takes `steps`."""
    real.configure(world, name)
    with real.serving(name, steps) as (model, launcher, fd):
        *offline, program = launcher
        # The server's own child has the namespace and the socket. It then becomes tmux, in the foreground.
        tmux = ["/usr/bin/env", "tmux", "-S", world.root / "tmux", "-f", "/dev/null", "-D"]
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        env = real.AGENTS[name].env | {"TERM": "xterm-256color"}
        with world.start(*offline, *tmux, env=env, pass_fds=[fd], **quiet) as server:
            terminal = Terminal(world, model)
            try:
                wait_for((world.root / "tmux").exists)
                command = shlex.join(map(str, [program, *arguments]))
                terminal.tmux("new-session", "-d", "-x", "200", "-y", "50", "-c", world.project, command)
                yield terminal
            finally:
                terminal.tmux("kill-server")
                server.kill()
