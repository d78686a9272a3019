"""Turns a shell command into a verdict."""
