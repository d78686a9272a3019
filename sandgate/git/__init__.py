"""Reads git's config, index and folders without running git."""
