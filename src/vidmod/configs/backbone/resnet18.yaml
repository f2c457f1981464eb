name: resnet18
architecture: resnet18
weights: timm/resnet18.tv_in1k
input_size: 224
batch_size: 4
