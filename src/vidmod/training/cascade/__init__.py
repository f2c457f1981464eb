"""Training and adaptation of the default model."""
