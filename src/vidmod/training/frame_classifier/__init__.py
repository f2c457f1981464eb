"""Training and evaluation of the two published single-frame classifiers."""
