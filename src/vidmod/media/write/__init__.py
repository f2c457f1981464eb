"""Writes videos by copying, splicing or re-encoding. `rewrite.VideoWriter` is the entry point."""
