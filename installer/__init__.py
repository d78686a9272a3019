"""Puts Sandgate on a machine and into each agent's settings."""
