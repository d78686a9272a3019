"""The default backend: bubblewrap on this machine."""
