# For a general audience. Other policies inherit the rules that they do not set from this one.
format: 2
detect: [] # only the model's default categories, unless --detect names others
categories:
  violence: blur
  combat_sport: flag
  nudity: cover
  explicit_artwork: cover
  suggestive_nudity: allow
  weapons: blur
  blood: cover
  faces: blur
  speech: bleep
  subtitles: mask
  text: blur
  blocklist: reject
