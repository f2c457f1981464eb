name: resnet50
architecture: resnet50
weights: timm/resnet50.tv_in1k
input_size: 224
batch_size: 8
