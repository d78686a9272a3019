"""Servers that stand in for the providers on loopback. They really run commands, in separate file trees."""
