name: inception_v3
architecture: inception_v3
weights: timm/inception_v3.tv_in1k
input_size: 299
batch_size: 8
mean: [0.5, 0.5, 0.5]
std: [0.5, 0.5, 0.5]
