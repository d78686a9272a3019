"""Sandgate. The thin clients import this package on every shell call, so it imports nothing."""

__version__ = "0.1.0"
