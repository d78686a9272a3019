"""A workspace's history: its snapshots, the records of what changed them, and undo."""
