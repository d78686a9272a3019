"""The hook: its entry, and one adapter per agent protocol."""
