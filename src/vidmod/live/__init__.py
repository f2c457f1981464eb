"""Relays a stream with a delay of a few seconds, and redacts what is detected in it."""
