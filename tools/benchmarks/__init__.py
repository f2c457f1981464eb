"""Modules that the benchmark and stress-test scripts share."""
