# The thesis's experiments, in order. Each varies one key of the previous winner.
# `baseline` is the key's value in earlier experiments. `published` is the thesis's winner.
augmentation:
  key: augmentation
  arms: [none, standard, aggressive]
  baseline: none
  published: aggressive
loss:
  key: loss
  arms: [cross_entropy, symmetric, label_smoothing]
  baseline: cross_entropy
  published: label_smoothing
head:
  key: head
  arms: [linear, concat]
  baseline: linear
  published: concat
depth:
  key: backbone
  arms: [resnet18, resnet50, resnet152]
  baseline: resnet18 # not published
  published: resnet152
