"""Receipts: a sealed JSON account of one run, with its exact output beside it."""

VERSION = 1
STREAMS = ("stdout", "stderr")
