"""Sampling, training, evaluation and explanations. Requires the `train` extra."""
