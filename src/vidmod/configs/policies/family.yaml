# For watching films at home: check everything, leave out the scenes, and never reject a whole film.
format: 2
detect: [all]
categories:
  violence: cut
  combat_sport: flag
  nudity: cut
  explicit_artwork: cut
  suggestive_nudity: flag
  weapons: flag
  blood: cut
  blocklist: cut
