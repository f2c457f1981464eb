"""The neural networks, their preprocessing, and the runtime that executes them."""
