"""What `sandgate` and `sandbox_exec` do when they are called inside a sandbox."""

import sys


def main() -> None:
    if sys.argv[1] == "sandbox_exec":
        advice = "this already runs in a sandbox, which cannot be loosened. Run the command directly"
    else:
        advice = "the sandgate command works outside the sandbox only. Run it as a command of its own"
    print(f"sandgate: {advice}", file=sys.stderr)
    sys.exit(126)
