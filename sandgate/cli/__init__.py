"""The `sandgate` command."""
