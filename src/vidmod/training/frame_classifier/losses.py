"""Loss functions that torch does not provide. Saved recipes contain their import paths."""

from torch import Tensor, nn


class SymmetricCrossEntropy(nn.Module):
    """Wang et al., 2019. `beta` weights the reverse term, which is bounded for a wrong label."""

    def __init__(self, alpha: float, beta: float, log_of_zero: float = -4) -> None:
        super().__init__()
        self.alpha, self.beta, self.log_of_zero = alpha, beta, log_of_zero

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        error_probability = 1 - logits.softmax(1).gather(1, labels[:, None])
        reverse = -self.log_of_zero * error_probability.mean()
        return self.alpha * nn.functional.cross_entropy(logits, labels) + self.beta * reverse
