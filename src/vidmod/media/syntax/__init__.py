"""Parsers for the container and bitstream structures that PyAV does not expose."""
