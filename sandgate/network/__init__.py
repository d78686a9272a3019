"""The proxy and the port relays: the only ways in and out of a sandbox."""
