"""Filters the metadata that an output keeps, and removes GPS coordinates from it."""
