"""Makes a local sandbox's private /tmp feel shared with the host's, by copying regular files."""
