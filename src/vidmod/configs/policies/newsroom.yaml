# For news editing: report violence and weapons without hiding them, and hide only nudity and blood.
format: 2
detect: [all]
categories:
  violence: flag
  combat_sport: allow
  nudity: cover
  explicit_artwork: flag
  suggestive_nudity: allow
  weapons: flag
  blood: cover
