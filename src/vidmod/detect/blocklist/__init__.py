"""Recognizes known videos and images by their PDQ perceptual hashes."""
