"""Averages over the prompts that successive steps leave. Each keeps a state of fixed size."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from sealegs.errors import SealegsError


class Average:
    """No averaging: the newest prompt stands."""

    def add(self, prompt: Tensor) -> Tensor:
        """Take in the prompt that a step left, and return the average."""
        return prompt

    def expect(self, steps: int | None, prompt: Tensor) -> None:
        """A source of `steps` batches (None: an open stream) starts from `prompt`."""

    def state(self) -> dict[str, Tensor]:
        return {}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        for name in self.state():
            setattr(self, name, state[name])


class GaussianAverage(Average):
    """Weights exp(-age² / 2σ²), where the newest prompt has age 0. Past an age of 4σ they count as zero."""

    def __init__(self, start: Tensor, sigma: float) -> None:
        self._ages = torch.arange(math.ceil(4 * sigma) + 1, device=start.device)
        self._weights: Tensor = torch.exp(-((self._ages / sigma) ** 2) / 2)
        self.history = start.expand(len(self._ages), *start.shape).clone()
        self.filled = torch.tensor(1, device=start.device)

    def add(self, prompt: Tensor) -> Tensor:
        self.history = torch.cat([prompt[None], self.history[:-1]])
        self.filled = (self.filled + 1).clamp(max=len(self._ages))
        weights = self._weights * (self._ages < self.filled)
        # Averaging the differences leaves a prompt that has never moved exactly where it is.
        return prompt + torch.einsum("a,a...->...", weights / weights.sum(), self.history - prompt)

    def state(self) -> dict[str, Tensor]:
        return {"history": self.history, "filled": self.filled}


class ExponentialAverage(Average):
    """mean ← decay · mean + (1 - decay) · prompt."""

    def __init__(self, start: Tensor, decay: float) -> None:
        self._decay = decay
        self.mean = start

    def add(self, prompt: Tensor) -> Tensor:
        self.mean = prompt.lerp(self.mean, self._decay)
        return self.mean

    def state(self) -> dict[str, Tensor]:
        return {"mean": self.mean}


class BetaAverage(Average):
    """CLIPood's BMA: prompt i = 0..T weighs as the Beta(0.5, 0.5) density at (i + 0.5) / (T + 1).

    After T steps a new round begins, whose prompt 0 is the last round's average.
    """

    mean: Tensor
    weight_sum: Tensor
    step: Tensor
    steps: Tensor

    def __init__(self, start: Tensor, total_steps: int | None) -> None:
        self._given_steps = total_steps
        self._begin_round(start, total_steps or 1)

    def expect(self, steps: int | None, prompt: Tensor) -> None:
        if self._given_steps is not None:
            return
        if steps is None:
            raise SealegsError("averaging=bma must know the length of an open stream: set total_steps")
        self._begin_round(prompt, max(steps, 1))

    def add(self, prompt: Tensor) -> Tensor:
        self.step = self.step + 1
        self.weight_sum = self.weight_sum + self._weight()
        self.mean = self.mean.lerp(prompt, self._weight() / self.weight_sum)
        if self.step == self.steps:
            self._begin_round(self.mean, int(self.steps))
        return self.mean

    def state(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "weight_sum": self.weight_sum, "step": self.step, "steps": self.steps}

    def _begin_round(self, prompt: Tensor, steps: int) -> None:
        self.mean = prompt
        self.steps = torch.tensor(steps, device=prompt.device)
        self.step = torch.zeros_like(self.steps)
        self.weight_sum = self._weight()

    def _weight(self) -> Tensor:
        """The density, less the constant factors that cancel in the average."""
        return ((self.step + 0.5) * (self.steps - self.step + 0.5)).rsqrt()
