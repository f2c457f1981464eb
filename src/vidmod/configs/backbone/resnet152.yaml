name: resnet152
architecture: resnet152
weights: timm/resnet152.tv_in1k
input_size: 224
batch_size: 8
