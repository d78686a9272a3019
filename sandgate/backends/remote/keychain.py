"""Providers' keys in the system's keyring.

The daemon runs this as a program, with the caller's variables: they are how the keyring is found.
"""

import contextlib
import sys
from collections.abc import Iterator

import keyring
from keyring.backend import KeyringBackend
from keyring.backends.chainer import ChainerBackend
from keyring.errors import KeyringError

from sandgate.base.errors import SandgateError

_SERVICE = "sandgate"


class KeyringUnusable(SandgateError):
    pass


def main() -> None:
    try:
        with opened() as ring:
            sys.stdout.write(ring.get_password(_SERVICE, sys.argv[1]) or "")
    except SandgateError as error:
        sys.exit(str(error))


@contextlib.contextmanager
def opened() -> Iterator[KeyringBackend]:
    try:
        chosen = keyring.get_keyring()
        rings = chosen.backends if isinstance(chosen, ChainerBackend) else [chosen]
        # By the library's convention, those that merely write a file rank below 1.
        fit = [ring for ring in rings if ring.priority >= 1]
    except (
        Exception
    ):  # A backend that was asked for by name raises what it likes when its service is missing.
        fit = []
    if not fit:
        raise KeyringUnusable("this machine has no keyring that can be reached")
    try:
        yield fit[0]
    except KeyringError as error:
        raise KeyringUnusable(f"the keyring cannot be used ({error})") from None


def store(ring: KeyringBackend, provider: str, key: str) -> None:
    ring.set_password(_SERVICE, provider, key)


def remove(ring: KeyringBackend, provider: str) -> bool:
    had_one = ring.get_password(_SERVICE, provider) is not None
    if had_one:
        ring.delete_password(_SERVICE, provider)
    return had_one
