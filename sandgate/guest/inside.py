"""What `sandgate` and `sandbox_exec` do when they are called inside a sandbox."""

import os
import shutil
import signal
import sys


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    name, *arguments = sys.argv[1:]
    if name == "sandbox_exec":
        advice = "this already runs in a sandbox, which cannot be loosened. Run the command directly"
    elif arguments[:1] == ["--file-tool"]:
        from sandgate.guest import files

        sys.exit(files.main(*arguments[1:]))
    elif arguments[:1] == ["--git-ssh"]:
        from sandgate.guest import git_ssh

        sys.exit(git_ssh.main(arguments[1:]))
    else:
        from sandgate.guest import calls, signer

        if arguments[:1] == ["call"]:
            sys.exit(calls.main(arguments[1:]))
        if len(arguments) == 4 and arguments[0] == "with" and arguments[2] in ("-c", "--cmd"):
            # The grants came with the call that the hook routed. A script cannot give itself any.
            shell = shutil.which("bash") or "/bin/sh"
            os.execv(shell, [shell, "-c", "--", arguments[3]])
        if signer.called_by_git(arguments):
            sys.exit(signer.main(arguments))
        advice = "the sandgate command works outside the sandbox only. Run it as a command of its own"
    print(f"sandgate: {advice}", file=sys.stderr)
    sys.exit(126)
