"""Metrics, confidence intervals, result tables and plots, for any kind of model."""
