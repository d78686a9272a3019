"""The per-user daemon, which owns every session and sandbox."""
