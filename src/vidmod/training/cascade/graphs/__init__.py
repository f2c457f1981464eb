"""Builds ONNX graphs of pretrained networks. They omit the weights, so they are small to ship."""
