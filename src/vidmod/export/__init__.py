"""Converts reports to the formats of other tools."""
