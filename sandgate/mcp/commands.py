"""The tools that run commands, code and background jobs."""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

import anyio
import anyio.lowlevel
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult
from pydantic import BaseModel, Field

from sandgate.api import Job, Result, Session
from sandgate.api.job import State
from sandgate.base.errors import SandgateError
from sandgate.config.mcp import Mcp
from sandgate.mcp.calls import answer, in_thread

_PROGRESS_SECONDS = 1.0
_CANCEL_SECONDS = 0.1
_MOST_JOBS = 100

Shell = Annotated[str, Field(min_length=1, description="A bash command.")]
Folder = Annotated[str | None, Field(description="Where it starts. Default: the project folder.")]
Variables = Annotated[dict[str, str] | None, Field(description="Variables to set for it.")]
Input = Annotated[str, Field(description="Its standard input.")]
Timeout = Annotated[
    float | None, Field(gt=0, description="In seconds. Default: 120, unless the user set another.")
]
JobId = Annotated[str, Field(description="From sandbox_start_job.")]


class Run(BaseModel):
    state: State
    status: int | None = Field(description="The exit status: 124 after a timeout, null while it runs.")
    stdout: str
    stderr: str
    notes: list[str] = Field(default=[], description="What the sandbox denied or changed, and the fix.")
    stdout_file: str | None = Field(default=None, description="Holds all of a long stream, in the sandbox.")
    stderr_file: str | None = None
    undo_id: int | None = Field(default=None, description="Set if it changed the project.")
    job_id: str | None = None


Answer = Annotated[CallToolResult, Run]


class Commands:
    def __init__(self, session: Session, settings: Callable[[], Mcp]) -> None:
        self._session, self._settings = session, settings
        self._jobs: dict[str, Job] = {}

    async def run_command(
        self,
        command: Shell,
        context: Context,
        timeout: Timeout = None,
        cwd: Folder = None,
        env: Variables = None,
        stdin: Input = "",
    ) -> Answer:
        """Run a shell command in the sandbox, and wait for it.

        Each call is a new shell; files and background processes last. Long output keeps its head and tail,
        and names a file with all of it. For long work, use sandbox_start_job.
        """
        seconds, notes = self._timeout(timeout)
        job = await in_thread(self._session.start, command, stdin=stdin, cwd=cwd, env=env, timeout=seconds)
        return _answer(await _finish(job, context), notes)

    async def run_code(
        self,
        code: Annotated[str, Field(description="Python source.")],
        context: Context,
        timeout: Timeout = None,
    ) -> Answer:
        """Run Python in the session's kernel, in the project's environment.

        Variables and imports last between calls. The last expression is shown, top-level await works, and
        matplotlib figures come back as images. A timeout interrupts the code and keeps the variables.
        call_tool("TOOL", NAME=VALUE) runs one of the user's host tools and returns its output.
        """
        seconds, notes = self._timeout(timeout)
        job = await in_thread(self._session.start_code, code, timeout=seconds)
        return _answer(await _finish(job, context), notes)

    async def start_job(
        self,
        command: Shell,
        timeout: Annotated[float | None, Field(gt=0, description="In seconds. Default: none.")] = None,
        cwd: Folder = None,
        env: Variables = None,
    ) -> Answer:
        """Start a shell command in the background, and return its job_id. It ends with this server.

        Unless it is a local server, calls made while it runs cannot be undone with sandbox_undo. To avoid
        that, use `COMMAND > /tmp/log 2>&1 &` in sandbox_run_command.
        """
        if len(self._jobs) >= _MOST_JOBS:
            oldest = next((job for job in self._jobs.values() if job.done()), None)
            if oldest is None:
                raise SandgateError(f"{_MOST_JOBS} jobs are running. Stop one first")
            del self._jobs[oldest.id]
        job = await in_thread(self._session.start, command, cwd=cwd, env=env, timeout=timeout)
        await _or_stop(job, anyio.lowlevel.checkpoint())  # A cancelled caller never learns the id.
        self._jobs[job.id] = job
        return _answer(Result("running", None, b"", b""), job=job)

    async def poll_job(
        self,
        job_id: JobId,
        context: Context,
        wait: Annotated[float, Field(ge=0, description="Wait up to this many seconds for it to end.")] = 0,
    ) -> Answer:
        """Get a background job's state, and its output since the last poll."""
        job = self._job(job_id)
        await _follow(job, context, min(wait, self._settings().max_timeout_seconds))
        return _answer(job.poll(), job=job)

    async def stop_job(self, job_id: JobId) -> Answer:
        """End a background job with the processes that it started, and get the rest of its output."""
        job = self._job(job_id)
        return _answer(await in_thread(job.stop), job=job)

    def _job(self, job_id: str) -> Job:
        if job_id not in self._jobs:
            running = ", ".join(job.id for job in self._jobs.values() if not job.done())
            raise SandgateError(f"there is no job {job_id[:40]!r}. Running now: {running or 'none'}")
        return self._jobs[job_id]

    def _timeout(self, asked: float | None) -> tuple[float, list[str]]:
        settings = self._settings()
        ceiling = settings.max_timeout_seconds
        if asked is not None and asked > ceiling:
            return ceiling, [
                f"the timeout was cut to {ceiling:g} seconds. For longer work, use sandbox_start_job"
            ]
        return min(asked or settings.timeout_seconds, ceiling), []


async def _finish(job: Job, context: Context) -> Result:
    await _or_stop(job, _follow(job, context, float("inf")))
    return job.poll()


async def _or_stop(job: Job, waiting: Awaitable[None]) -> None:
    try:
        await waiting
    except BaseException:
        with anyio.CancelScope(shield=True):
            await in_thread(job.stop)
        raise


async def _follow(job: Job, context: Context, seconds: float) -> None:
    """Wait for the job's end, and report the time so far with its latest line."""
    began = reported = time.monotonic()
    while (left := began + seconds - time.monotonic()) > 0:
        if await in_thread(job.done, min(left, _CANCEL_SECONDS)):
            return
        if (now := time.monotonic()) - reported >= _PROGRESS_SECONDS:
            reported = now
            await context.report_progress(round(now - began, 1), message=job.last_line or None)


def _answer(result: Result, notes: Sequence[str] = (), job: Job | None = None) -> CallToolResult:
    run = Run(
        state=result.state,
        status=result.status,
        stdout=result.stdout.decode(errors="replace"),
        stderr=result.stderr.decode(errors="replace"),
        notes=[*notes, *result.notes],
        stdout_file=result.stdout_file,
        stderr_file=result.stderr_file,
        undo_id=result.undo_id,
        job_id=job.id if job else None,
    )
    facts = [f"job {run.job_id}"] if job else []
    facts += [run.state.replace("_", " ")] if job or run.state != "completed" else []
    facts += [] if run.status is None else [f"exit status {run.status}"]
    facts += [] if run.undo_id is None else [f"undo id {run.undo_id}"]
    parts = [
        run.stdout,
        run.stderr and f"[stderr]\n{run.stderr}",
        *(f"sandgate: {note}" for note in run.notes),
    ]
    text = "".join(part.removesuffix("\n") + "\n" for part in parts if part) + f"[{', '.join(facts)}]"
    failed = bool(run.status) and run.state != "stopped"
    return answer(run, text, failed=failed, images=[("image/png", figure) for figure in result.figures])
