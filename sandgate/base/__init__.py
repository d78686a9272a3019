"""Primitives that know nothing of sandboxes. They use the standard library, and a guest gets some of them."""
