# The root config of `vidmod train`. Override any key on the command line: backbone=resnet18 epochs=1
# Values are the published ones, except those marked "not published".
defaults:
  - _self_
  - backbone: vgg16
  - head: linear
  - augmentation: crop_flip
  - loss: cross_entropy
  - recipe: violence

seed: 0
input_size: ${backbone.input_size}
views: 3 # not published: augmented views to cache per image if only the head is trained; 0 disables the cache
precision: auto # not published: bfloat16 if the hardware supports it, or else float32
label_noise: 0.0 # the fraction of training labels to corrupt, for testing a loss
