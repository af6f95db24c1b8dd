"""Benchmarks of jettok against baselines. `make benchmarks` measures the table in docs/speed.md."""
