"""Word lists, and the matching of their entries in text and in transcripts."""
