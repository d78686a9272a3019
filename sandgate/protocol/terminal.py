"""The client's side of `--shell`."""

import os
import signal
import termios
import tty
from collections.abc import Callable

from sandgate import wire


def attach(tell: Callable[[bytes, bytes], None]) -> Callable[[], None]:
    """Pass every key and every change of size to the sandbox. Returns what restores the terminal."""

    def resize(*_: object) -> None:
        size = os.get_terminal_size(1)
        tell(wire.RESIZE, b"%d %d" % (size.lines, size.columns))

    saved = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSANOW)
    signal.signal(signal.SIGWINCH, resize)
    resize()
    return lambda: termios.tcsetattr(0, termios.TCSADRAIN, saved)
