"""The one executor, with its options, relay and middleware."""
