"""Makes a process, and all that it starts, unable to change anything outside one scratch folder.

Landlock refuses every way to write, create, move or remove a file, whichever path or mount leads to it. It
also keeps the process from tracing one that is not confined, and so from that one's memory and descriptors in
/proc. A system call filter refuses what Landlock does not see: modes, owners, times and attributes. Together
they keep it from asking another process to write: it gets no socket but TCP, and that only to the proxy.
Neither can be taken off again, and the kernel needs no privilege for either.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
import socket
import struct

from sandgate.guest import bpf

UNAVAILABLE = (
    "a read-only command needs Landlock, which the sandbox's kernel lacks, so it was not run. "
    "Use Linux 5.13 or later with Landlock on"
)
_LIBC = ctypes.CDLL(None, use_errno=True)
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_NO_NEW_PRIVS, _SET_SECCOMP, _FILTER = 38, 22, 2
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14
_BIND, _CONNECT = 1, 2
_SOCKETS_AND_SIGNALS = 3
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty")
_PROXY = re.compile(r"\w+://(?:[^/@]*@)?127\.0\.0\.1:(\d+)/?")

_NUMBERS = {  # x86_64, aarch64
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "removexattrat": (466, 466), "file_setattr": (469, 469), "truncate": (76, 45),
    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195),
    "semget": (64, 190), "semop": (65, 193), "semctl": (66, 191), "semtimedop": (220, 192),
    "msgget": (68, 186), "msgsnd": (69, 189), "msgrcv": (70, 188), "msgctl": (71, 187),
    "mq_open": (240, 180), "mq_unlink": (241, 181), "listen": (50, 201),
    "openat2": (437, 437), "io_uring_setup": (425, 425), "open": (2, None), "openat": (257, 56),
    "ioctl": (16, 29), "socket": (41, 198), "socketpair": (53, 199),
    "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "prlimit64": (302, 261), "setpriority": (141, 140),
}  # fmt: skip
_REFUSED = tuple(_NUMBERS)[: tuple(_NUMBERS).index("openat2")]
_TERMINAL_REQUESTS, _FAST_OPEN = 0x5400, 0x20000000


def version() -> int:
    """Of the kernel's Landlock, or 0 if no command can be confined here."""
    return max(0, _syscall(_CREATE_RULESET, None, 0, 1)) if os.uname().machine in bpf.ARCHITECTURES else 0


def confine(scratch: str, env: dict[str, str]) -> None:
    """For a forked child, with its streams in place. Raises OSError."""
    abi = version()
    writes = _WRITE_FILE | _REMOVE_AND_MAKE | _REFER * (abi >= 2) | _TRUNCATE * (abi >= 3)
    handled = struct.pack("3Q", writes, (_BIND | _CONNECT) * (abi >= 4), _SOCKETS_AND_SIGNALS * (abi >= 6))
    ruleset = _checked(_syscall(_CREATE_RULESET, handled, len(handled), 0))
    files = (*_DEVICES, *(os.ttyname(fd) for fd in (1,) if os.isatty(fd)))
    for path, rights in ((scratch, writes), *((path, _WRITE_FILE) for path in files)):
        with contextlib.suppress(FileNotFoundError):
            place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            _checked(_syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, place), 0))
    proxies = (_PROXY.fullmatch(env.get(name, "")) for name in ("HTTPS_PROXY", "ALL_PROXY"))
    for port in {int(match[1]) for match in proxies if match and abi >= 4}:
        _checked(_syscall(_ADD_RULE, ruleset, 2, struct.pack("2Q", _CONNECT, port), 0))
    _checked(_LIBC.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    _checked(_syscall(_RESTRICT_SELF, ruleset, 0))
    steps = _filter(tcp=abi >= 4)
    code = ctypes.create_string_buffer(steps)
    program = struct.pack("HP", len(steps) // 8, ctypes.addressof(code))
    _checked(_LIBC.prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER), program))


def _filter(*, tcp: bool) -> bytes:
    machine = os.uname().machine
    column = list(bpf.ARCHITECTURES).index(machine)
    refuse, allow = bpf.step(bpf.RETURN, bpf.ERRNO | errno.EPERM), bpf.step(bpf.RETURN, bpf.ALLOW)

    def on(call: str, *checks: bytes) -> bytes:
        number, body = _NUMBERS[call][column], b"".join(checks)
        return b"" if number is None else bpf.step(bpf.IF_EQUAL, number, 0, len(body) // 8) + body

    def argument(index: int, mask: int = 0xFFFFFFFF) -> bytes:
        return bpf.step(bpf.LOAD, bpf.FIRST_ARGUMENT + 8 * index) + bpf.step(bpf.AND, mask)

    def among(*values: int) -> bytes:
        tests = (bpf.step(bpf.IF_EQUAL, value, len(values) - at, 0) for at, value in enumerate(values))
        return b"".join(tests) + refuse

    # Before its third version, Landlock lets a file that is opened for reading be truncated.
    truncating = among(0, 1, 2, 3, os.O_TRUNC | os.O_WRONLY, os.O_TRUNC | os.O_RDWR)
    stream = argument(1, 0xF) + among(socket.SOCK_STREAM)
    internet = argument(0) + among(socket.AF_INET, socket.AF_INET6) + argument(2) + among(0, 6)
    return b"".join(
        [
            bpf.native_only(machine),
            *(on(call, refuse) for call in _REFUSED),
            *(on(c, bpf.step(bpf.RETURN, bpf.ERRNO | errno.ENOSYS)) for c in ("openat2", "io_uring_setup")),
            on("open", argument(1, os.O_TRUNC | 3), truncating, allow),
            on("openat", argument(2, os.O_TRUNC | 3), truncating, allow),
            # File systems have requests of their own that change a file which is open only for reading.
            on(
                "ioctl",
                argument(1, 0xFF00),
                bpf.step(bpf.IF_EQUAL, _TERMINAL_REQUESTS, 1, 0),
                bpf.step(bpf.RETURN, bpf.ERRNO | errno.ENOTTY),
                allow,
            ),
            on("socket", internet + stream + allow if tcp else refuse),
            # One end of a datagram pair can send to any other socket.
            on("socketpair", argument(1, 0xF), among(socket.SOCK_STREAM, socket.SOCK_SEQPACKET), allow),
            # TCP Fast Open connects without Landlock's check.
            on("sendto", argument(3, _FAST_OPEN), among(0), allow),
            on("sendmsg", argument(2, _FAST_OPEN), among(0), allow),
            on("sendmmsg", argument(3, _FAST_OPEN), among(0), allow),
            # Another process's limits and priority can be set without the right to trace it. 0 is the caller.
            on("prlimit64", argument(0), among(0), allow),
            on("setpriority", argument(0), among(os.PRIO_PROCESS), argument(1), among(0), allow),
            allow,
        ]
    )


def _syscall(*arguments: int | bytes | None) -> int:
    return int(_LIBC.syscall(*(ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
