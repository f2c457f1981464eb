# For children's platforms: check everything, hide whole frames, and publish no nudity at all.
format: 2
detect: [all]
doubts: hide
categories:
  violence: {action: cover, threshold: 0.35}
  combat_sport: cover
  nudity: {action: reject, threshold: 0.6}
  explicit_artwork: {action: reject, threshold: 0.6}
  suggestive_nudity: cover
  weapons: cover
  blood: cover
