"""The system call filters.

One takes away only what would reach past the namespaces. The other hands the supervisor each call that could
change a path.
"""

import errno
import os
import socket

from sandgate.backends.local import write_calls
from sandgate.base.errors import SandgateError
from sandgate.guest import bpf

_NUMBERS = {  # x86_64, aarch64
    "ioctl": (16, 29), "socket": (41, 198), "clone": (56, 220), "unshare": (272, 97), "clone3": (435, 435),
    "mount": (165, 40), "umount2": (166, 39), "pivot_root": (155, 41), "setns": (308, 268),
    "open_tree": (428, 428), "move_mount": (429, 429), "fsopen": (430, 430), "fsmount": (432, 432),
    "fspick": (433, 433), "mount_setattr": (442, 442), "open_tree_attr": (467, 467),
    "add_key": (248, 217), "request_key": (249, 218), "keyctl": (250, 219),
    "bpf": (321, 280), "syslog": (103, 116), "io_uring_setup": (425, 425),
}  # fmt: skip

# From a mount namespace of its own, a command could rename a folder that is bound read-only here.
_MOUNTING = (
    "mount", "umount2", "pivot_root", "setns", "open_tree", "open_tree_attr", "move_mount", "fsopen",
    "fsmount", "fspick", "mount_setattr",
)  # fmt: skip
_FORBIDDEN = (*_MOUNTING, "bpf", "syslog")
# Programs fall back when these are missing. The filter cannot read clone3's flags or what a ring is asked
# to do, and the kernel's keyrings are shared with the host.
_MISSING = ("clone3", "io_uring_setup", "add_key", "request_key", "keyctl")
_CLONE_NEWNS = 0x20000
_UNSHARE_HARMLESS = 0x7E050F80  # Every flag but CLONE_NEWNS: browsers build their own sandbox from these.
_TERMINAL_INJECTION = (0x5412, 0x541C)  # TIOCSTI, TIOCLINUX


def program() -> bytes:
    """Classic BPF, as bubblewrap's `--seccomp` takes it."""
    machine = os.uname().machine
    if machine not in bpf.ARCHITECTURES:
        raise SandgateError(
            f"the local sandbox does not support {machine}. "
            'Set sandbox.backend = "container" and remote.container.image in the config'
        )
    number = {name: pair[list(bpf.ARCHITECTURES).index(machine)] for name, pair in _NUMBERS.items()}

    def fail_if(test: int, value: int, error: int) -> bytes:
        return bpf.step(test, value, 0, 1) + bpf.step(bpf.RETURN, bpf.ERRNO | error)

    def by_argument(call: str, index: int, checks: bytes) -> bytes:
        body = bpf.step(bpf.LOAD, bpf.FIRST_ARGUMENT + 8 * index) + checks + bpf.step(bpf.RETURN, bpf.ALLOW)
        return bpf.step(bpf.IF_EQUAL, number[call], 0, len(body) // 8) + body

    return b"".join(
        [
            bpf.native_only(machine),
            *(fail_if(bpf.IF_EQUAL, number[call], errno.EPERM) for call in _FORBIDDEN),
            *(fail_if(bpf.IF_EQUAL, number[call], errno.ENOSYS) for call in _MISSING),
            by_argument("clone", 0, fail_if(bpf.IF_ANY_BIT, _CLONE_NEWNS, errno.EPERM)),
            by_argument("unshare", 0, fail_if(bpf.IF_ANY_BIT, ~_UNSHARE_HARMLESS & 0xFFFFFFFF, errno.EPERM)),
            by_argument(
                "ioctl", 1, b"".join(fail_if(bpf.IF_EQUAL, n, errno.EPERM) for n in _TERMINAL_INJECTION)
            ),
            # A virtual machine's channel to its host belongs to no network namespace.
            by_argument("socket", 0, fail_if(bpf.IF_EQUAL, socket.AF_VSOCK, errno.EAFNOSUPPORT)),
            bpf.step(bpf.RETURN, bpf.ALLOW),
        ]
    )


def supervision() -> bytes:
    """The second filter. It need not look at the architecture: the first one's refusals outrank it."""
    steps = [bpf.step(bpf.LOAD, bpf.NUMBER)]
    for number, call in write_calls.by_number().items():
        body = bpf.step(bpf.RETURN, bpf.NOTIFY)
        if call.open_flags is not None:
            flags = bpf.step(bpf.LOAD, bpf.FIRST_ARGUMENT + 8 * call.open_flags)
            body = (
                flags
                + bpf.step(bpf.IF_ANY_BIT, write_calls.WRITING, 0, 1)
                + body
                + bpf.step(bpf.RETURN, bpf.ALLOW)
            )
        elif call.name == "utimensat":  # Without a path it follows a write to an open file, as in `tar`.
            halves = [bpf.step(bpf.LOAD, bpf.FIRST_ARGUMENT + offset) for offset in (8, 12)]
            tests = halves[0] + bpf.step(bpf.IF_EQUAL, 0, 0, 2) + halves[1] + bpf.step(bpf.IF_EQUAL, 0, 1, 0)
            body = tests + body + bpf.step(bpf.RETURN, bpf.ALLOW)
        steps.append(bpf.step(bpf.IF_EQUAL, number, 0, len(body) // 8) + body)
    return b"".join([*steps, bpf.step(bpf.RETURN, bpf.ALLOW)])
