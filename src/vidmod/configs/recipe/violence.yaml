# @package _global_
# Chaudhuri, Mujumdar, Singh and Sreejith: a frozen ImageNet network with a new output layer.
epochs: 15
batch_size: ${backbone.batch_size}
optimizer: # not published: the report gives only the momentum
  _target_: torch.optim.SGD
  momentum: 0.9
rates: # learning rates; blocks without a rate are frozen
  head: 0.001
slow_after: null
stop_after: null
