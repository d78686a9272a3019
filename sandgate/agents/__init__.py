"""Decides an agent's hook calls, and remembers its conversations and approvals."""
