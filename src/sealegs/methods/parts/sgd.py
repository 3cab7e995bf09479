"""SGD with momentum on one tensor, by the same rule as torch.optim.SGD."""

import torch
from torch import Tensor


class SGD:
    def __init__(self, like: Tensor, lr: float, momentum: float, *, nesterov: bool) -> None:
        self._lr = lr
        self._momentum = momentum
        self._nesterov = nesterov
        self.velocity = torch.zeros_like(like)

    def step(self, values: Tensor, gradient: Tensor) -> Tensor:
        self.velocity = self._momentum * self.velocity + gradient
        direction = gradient + self._momentum * self.velocity if self._nesterov else self.velocity
        return values - self._lr * direction
