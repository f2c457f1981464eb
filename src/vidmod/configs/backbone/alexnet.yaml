name: alexnet
architecture: alexnet
weights: torchvision
input_size: 224
batch_size: 8
