"""The kernel's matplotlib backend: Agg, with a `show` that keeps the figures for the caller."""

import importlib

from sandgate.guest.figures import show

FigureCanvas = importlib.import_module("matplotlib.backends.backend_agg").FigureCanvasAgg

__all__ = ["FigureCanvas", "show"]
