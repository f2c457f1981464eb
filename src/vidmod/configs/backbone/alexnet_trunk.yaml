# Not the published network: AlexNet's five convolutions without its two hidden layers.
defaults:
  - alexnet
  - _self_

name: alexnet_trunk
hidden_layers: false
