"""Sandgate. The thin clients import this package on every shell call, so it imports nothing."""

__version__ = "0.2.0"
