"""OpenSandbox's execd, after its Go source; and the sandbox-api front end, after the client in cuga-agent."""

import json
import os
import re
import shutil
import time

from tests.backends.standins.machine import Machine
from tests.backends.standins.server import StandIn, Status


class Execd(StandIn):
    backend, runs, creates = "execd", "POST /command", "POST /command"
    routes = (("GET /ping", "ping"), ("POST /command", "command"), ("POST /files/upload", "upload"))
    header, writable = "X-EXECD-ACCESS-TOKEN", ("/",)

    def __init__(self, folder, tls=None):
        super().__init__(folder, tls)
        self.machine = self._boot()

    def env(self):
        return {"EXECD_ACCESS_TOKEN": self.key, "EXECD_URL": self.url}

    def expire(self):
        """The server's container is replaced, and comes back empty."""
        self.machine.stop()
        shutil.rmtree(self.machine.tree, ignore_errors=True)
        if not self.closed:
            self.machine = self._boot()

    def attend(self, request):
        if request.headers.get(self.header) != self.key:
            raise Status(401, {"error": f"Unauthorized: invalid or missing header {self.header}"})
        super().attend(request)

    def ping(self, request):
        request.reply()

    def upload(self, request):
        parts = request.parts()
        self.machine.write(json.loads(parts["metadata"])["path"], parts["file"])
        request.reply()

    def command(self, request):
        body = request.json()
        seconds = body.get("timeout", 0) / 1000
        call = os.urandom(16).hex()
        # The outer shell holds the pipe, whose end tells that the command has ended.
        argv = ["bash", "-c", f'bash -c "$0" >/tmp/{call}.stdout 2>/tmp/{call}.stderr; exit', body["command"]]
        process = self.machine.start(
            argv, body.get("envs", {}), seconds, cwd="/", kills="group", output=f"/tmp/{call}.stdout"
        )

        def event(kind, **fields):
            return (
                json.dumps({"type": kind, "timestamp": int(time.time() * 1000), **fields}).encode() + b"\n\n"
            )

        def events():
            yield event("init", text=call)
            rest = b""
            for data in process:
                *lines, rest = re.split(rb"\r\n|\r|\n", rest + data)
                if lines:
                    yield b"".join(
                        event("stdout", text=line.decode(errors="replace") or "\n") for line in lines
                    )
            if rest:
                yield event("stdout", text=rest.decode(errors="replace"))
            if process.status is None:
                raise ConnectionError
            failure = {"ename": "CommandExecError", "evalue": str(max(process.status, -1))}
            yield event("error", error=failure) if process.status else event("execution_complete")
            time.sleep(1)

        try:
            request.stream("text/event-stream", events())
        except OSError:
            process.kill()  # A disconnect cancels the command.
            raise

    def _boot(self):
        # Its commands inherit its environment, token included.
        return Machine(self.folder / "server", writable=self.writable, env={"EXECD_ACCESS_TOKEN": self.key})


class SandboxApi(Execd):
    routes = (
        ("GET /status", "ping"),
        ("POST /code/context", "context"),
        ("POST /command", "command"),
        (r"DELETE /threads/([\w-]+)", "release"),
    )
    header, writable = "X-API-Key", ("/workspace", "/tmp", "/home/user")

    def __init__(self, folder, tls=None):
        self.threads = set()
        super().__init__(folder, tls)

    def env(self):
        return {"SANDBOX_API_KEY": self.key, "SANDBOX_URL": self.url}

    def expire(self):
        self.threads.clear()
        super().expire()

    def context(self, request):
        thread = request.json()["thread_id"]
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", thread):
            raise Status(422, {"detail": "bad thread_id"})
        self.threads.add(thread)
        request.reply({"id": f"context-{thread}", "language": "python"})

    def command(self, request):
        body = request.json()
        if any(len(value) > 128 << 10 for value in body.get("envs", {}).values()):
            raise Status(422, {"detail": "an environment value is too large"})
        if body.get("thread_id") not in self.threads:
            raise Status(404, {"code": "kernel_not_found", "recoverable": True})
        super().command(request)

    def release(self, request, thread):
        self.threads.discard(thread)
        request.reply({})
