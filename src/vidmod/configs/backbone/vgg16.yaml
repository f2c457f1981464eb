name: vgg16
architecture: vgg16
weights: timm/vgg16.tv_in1k
input_size: 224
batch_size: 8
