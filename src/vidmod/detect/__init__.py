"""Inference: loads models, and turns sampled frames into score series, heat maps and boxes."""
