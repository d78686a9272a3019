"""The order in which the guest learns of the kernel's words and of its death."""

import os
import sys

from sandgate.guest.kernel_host import KernelCall, KernelHost
from sandgate.protocol.start import StartMessage


def test_code_that_ends_the_kernel_runs_once_though_the_death_is_noticed_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Starting a process changes the current folder.
    host, statuses, umask = KernelHost(), [], os.umask(0o022)
    os.umask(umask)

    def submit(code):
        kernel = {"code": code, "python": sys.executable, "project_python": "", "asked": [], "first": []}
        spec = StartMessage(cwd=str(tmp_path), env={}, umask=umask)
        spec.kernel = kernel
        streams = [os.open(os.devnull, os.O_RDWR) for _ in range(3)]
        host.submit(KernelCall(spec, streams, lambda *_: None, statuses.append))

    submit("import os")
    while not statuses:
        for fd, _, handle in host.watches():
            handle(fd)
    submit("open('runs', 'a', 1).write('once\\n'); os._exit(7)")
    host.exited(os.waitstatus_to_exitcode(os.waitpid(host.pid, 0)[1]))
    assert (statuses, host.pid) == ([0, 7], None)
    assert (tmp_path / "runs").read_text() == "once\n"
