"""Benchmarks. `python -m bench` runs them; each module's `measure` yields its figures."""
