"""Collects matplotlib's figures in the kernel."""

from __future__ import annotations

import io
import os
import sys
from typing import Callable  # noqa: UP035

from sandgate import wire

_MOST = 20
_LARGEST = 8 << 20
_shown: list[bytes] = []


class _PyplotFinder:
    """Chooses the backend as pyplot is imported. MPLBACKEND would reach children, which lack this module."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "matplotlib.pyplot" and "MPLBACKEND" not in os.environ:
            sys.modules["matplotlib"].use("module://sandgate.guest.figure_backend")


def watch() -> None:
    sys.meta_path.insert(0, _PyplotFinder())


def show(*_: object, **__: object) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is None:
        return
    for number in pyplot.get_fignums():
        figure, image = pyplot.figure(number), io.BytesIO()
        try:
            figure.savefig(image, format="png", bbox_inches="tight")
        finally:
            pyplot.close(figure)
        _shown.append(image.getvalue())


def deliver(as_frames: bool, send: Callable[[bytes, bytes], None]) -> None:
    """Send every figure, open or shown; or, to a caller that has only text, save those that were shown."""
    try:
        if as_frames:
            show()
    finally:
        images, _shown[:] = _shown[:], []
    fitting = [image for image in images if len(image) <= _LARGEST][:_MOST]
    for image in fitting:
        if as_frames:
            send(wire.FIGURE, image)
        else:
            path = f"/tmp/figure-{os.urandom(4).hex()}.png"
            with open(path, "xb") as file:
                file.write(image)
            send(wire.NOTE, f"the figure was saved as {path}".encode())
    if len(fitting) < len(images):
        send(wire.NOTE, f"a call returns at most {_MOST} figures of 8 MiB. Use savefig for the rest".encode())
