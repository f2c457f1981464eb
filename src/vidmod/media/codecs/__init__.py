"""Codec-specific rules for splicing re-encoded packets into a stream and removing private data."""
