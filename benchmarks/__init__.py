"""Measurements beside peers. Run from the repository's root: `python -m benchmarks.<name>`."""
