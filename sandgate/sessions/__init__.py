"""Sessions: their lifecycle and their records."""
