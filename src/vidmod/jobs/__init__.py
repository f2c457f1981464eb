"""Batch processing: input discovery, local and Ray executors, and incremental reruns."""
