"""What the host does for sandboxed code with credentials that the code never sees."""
