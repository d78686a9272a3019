"""One module for each provider. They run in a process of their own: see `worker`."""
