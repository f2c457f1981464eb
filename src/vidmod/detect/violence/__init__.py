"""The violence cascade: a motion network proposes, and two large encoders classify."""
