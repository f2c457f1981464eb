# @package _global_
# Karabulut, 2020: the winner of each of the four experiments.
defaults:
  - override /backbone: resnet152
  - override /head: concat
  - override /augmentation: aggressive
  - override /loss: label_smoothing

epochs: 200
batch_size: 64
optimizer:
  _target_: torch.optim.Adam
  betas: [0.9, 0.999]
rates: # learning rates; blocks without a rate are frozen
  layer2: 1.0e-5 # conv3_x
  layer3: 1.0e-5 # conv4_x
  layer4: 1.0e-4 # conv5_x
  head: 1.0e-3
slow_after: 5 # divide the rates by 10 after this many epochs without a better validation accuracy
stop_after: 10 # stop after this many such epochs
