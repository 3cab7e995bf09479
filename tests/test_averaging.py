import numpy as np
import pytest
import torch

from sealegs.methods.parts.averaging import BetaAverage, ExponentialAverage, GaussianAverage

PROMPTS = torch.randn(13, 2, 3, generator=torch.Generator().manual_seed(0))


def weighted(prompts, weights):
    return np.average(prompts.numpy(), axis=0, weights=weights)


@pytest.mark.parametrize("sigma", [0.5, 1, 2.5])
def test_gaussian_equals_the_average_over_the_whole_history(sigma):
    average = GaussianAverage(PROMPTS[0], sigma)
    for step in range(1, len(PROMPTS)):
        ages = np.arange(step, -1, -1)
        expected = weighted(PROMPTS[: step + 1], np.exp(-(ages**2) / (2 * sigma**2)))
        np.testing.assert_allclose(average.add(PROMPTS[step]), expected, atol=1e-4)


def test_ema():
    average = ExponentialAverage(torch.tensor(1.0), decay=0.75)
    assert average.add(torch.tensor(5.0)) == 0.75 * 1 + 0.25 * 5
    assert average.add(torch.tensor(10.0)) == 0.75 * 2 + 0.25 * 10


def test_bma_weighs_by_the_beta_density():
    total = len(PROMPTS) - 1
    density = torch.distributions.Beta(0.5, 0.5).log_prob((torch.arange(total + 1) + 0.5) / (total + 1)).exp()
    average = BetaAverage(PROMPTS[0], total)
    for step in range(1, total + 1):
        expected = weighted(PROMPTS[: step + 1], density[: step + 1].numpy())
        np.testing.assert_allclose(average.add(PROMPTS[step]), expected, atol=1e-5)


def test_bma_begins_a_new_round_after_its_last_step():
    average = BetaAverage(PROMPTS[0], 2)
    average.add(PROMPTS[1])
    fresh = BetaAverage(average.add(PROMPTS[2]), 2)
    assert torch.equal(average.add(PROMPTS[3]), fresh.add(PROMPTS[3]))
