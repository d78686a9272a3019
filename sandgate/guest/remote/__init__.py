"""What the guest needs besides on another machine: a spool for each command, and the workspace in step."""
