"""Reads shell text. It knows nothing of settings or verdicts."""
