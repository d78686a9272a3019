"""A running `sandgate ui`, and a client that does by hand what the page's script does."""

import contextlib
import shutil
import signal

import httpx


class Served:
    def __init__(self, process):
        self.process = process
        self.link = process.stdout.readline().decode().strip()
        assert self.link, process.stderr.read()
        self.origin, _, self.token = self.link.partition("/#")
        self.port = int(self.origin.rpartition(":")[2])

    def client(self, **headers):
        return httpx.Client(base_url=self.origin, headers=headers, trust_env=False, timeout=60)

    def signed_in(self):
        client = self.client(origin=self.origin)
        answer = client.post("/session", headers={"x-sandgate-key": self.token})
        assert answer.status_code == 200
        client.headers["x-sandgate-key"] = answer.text
        return client

    def stop(self):
        """As Ctrl-C does. Returns the status."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(20)


@contextlib.contextmanager
def serving(world, *arguments, **options):
    # A suite that runs in the background ignores Ctrl-C, and its children would inherit that.
    command = ["env", "--default-signal=INT", world.folders.commands / "sandgate", "ui", "--no-browser"]
    with world.start(*command, *arguments, **options) as process:
        try:
            yield Served(process)
        finally:
            process.kill()


def chromium(playwright):
    program = shutil.which("chromium")
    assert program, "chromium is missing. Run tests/setup --all"
    return playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
