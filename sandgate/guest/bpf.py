"""Classic BPF, as seccomp takes it."""

import errno
import struct

ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
LOAD, AND, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
ALLOW, ERRNO, NOTIFY = 0x7FFF0000, 0x50000, 0x7FC00000
NUMBER, ARCHITECTURE, FIRST_ARGUMENT = 0, 4, 16
_X32 = 0x40000000


def step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def native_only(machine: str) -> bytes:
    """Refuses the calls of any other architecture, which has other numbers, and loads the call's number."""
    missing = step(RETURN, ERRNO | errno.ENOSYS)
    architecture = step(LOAD, ARCHITECTURE) + step(IF_EQUAL, ARCHITECTURES[machine], 1, 0) + missing
    return architecture + step(LOAD, NUMBER) + step(IF_AT_LEAST, _X32, 0, 1) + missing
