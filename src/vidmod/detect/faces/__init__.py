"""Detects faces. It identifies nobody."""
