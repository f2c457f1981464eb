"""Nudity, weapons, blood and described categories, scored against text prompts."""
