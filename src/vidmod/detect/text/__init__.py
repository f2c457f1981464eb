"""The category `text`: listed words and contact details that are visible in the frame."""
