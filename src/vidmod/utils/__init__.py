"""Code with no knowledge of moderation: geometry, intervals, timecode, files and resources."""
