"""The workspace: finding it, snapshots, undo and control files."""
