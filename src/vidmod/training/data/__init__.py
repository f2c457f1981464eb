"""Labeled clips, image datasets and ground-truth boxes."""
