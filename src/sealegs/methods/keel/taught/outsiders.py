"""Which images are of none of the classes, by the gate and the answers together."""

import torch
from torch import Tensor

from sealegs.methods.keel.taught.scene import Sight

_MARGIN_WEIGHT, _MARGIN_RANGE = 1.4, 2.7
_SIGNS_WEIGHTS, _MOST_DEVIATIONS, _SCORES_SCALE = (0.8, 1.7), 3.0, 0.5
_MISSES_FOR_HALF_THE_ALERT, _MISSES_FOR_EACH_OTHER_ANSWER = 0.6, 0.002
_MOST_SUSPICION, _PSEUDO_ANSWERS = 0.9, 2
_PRIOR_SCALE = 0.65
_FIT_WEIGHT, _SHARE_OF_THE_MEAN_FIT = 18.0, 0.85
_ROUNDS, _VOTE_WEIGHT = 3, 2.0


def gates_log_odds(margins: Tensor) -> Tensor:
    """Give the log-odds of a stranger. They are bounded, so that an answer can always overturn them."""
    return -_MARGIN_WEIGHT * _MARGIN_RANGE * (margins / _MARGIN_RANGE).tanh()


class Outsiders:
    """A few answers cannot show every kind of stranger. So each one that the gate missed also raises an
    alert, under which any image that fits its class poorly is suspect."""

    def __init__(self, scene: Sight, is_none: Tensor, margins: Tensor) -> None:
        self._scene, missed = scene, int((is_none & (margins >= 0)).sum())
        others = int((~is_none).sum())
        self._alert = missed / (missed + _MISSES_FOR_HALF_THE_ALERT + _MISSES_FOR_EACH_OTHER_ANSWER * others)
        self._suspicion = _MOST_SUSPICION * missed / (missed + others + _PSEUDO_ANSWERS)
        self._spreads, self._means = torch.std_mean(_signs(scene), dim=0, correction=0)

    def residuals(self, answered: Sight, is_none: Tensor) -> Tensor:
        """With no alert, an answer that bears the gate out leaves it as it is."""
        errors = is_none.float() - (_PRIOR_SCALE * self._prior(answered)).sigmoid()
        expected = errors.sign() * torch.minimum(errors.abs(), 1 - errors.abs())
        return (errors - (1 - self._alert) * expected)[:, None]

    def settle(self, fits: Tensor) -> None:
        """Let the scene's images vote. `fits` is the fit of the residuals at each."""
        self._offset = _SHARE_OF_THE_MEAN_FIT * self._alert * fits.mean()
        self._votes = torch.zeros_like(fits)
        for _ in range(_ROUNDS):
            self._votes = (self.log_odds(self._scene, fits) / 2).tanh()

    def log_odds(self, sight: Sight, fits: Tensor) -> Tensor:
        votes = _VOTE_WEIGHT * self._alert * sight.rows.from_neighbours(self._votes[:, None])[:, 0]
        return self._prior(sight) + self._suspicion + _FIT_WEIGHT * (fits - self._offset) + votes

    def _prior(self, sight: Sight) -> Tensor:
        deviations = (_signs(sight) - self._means) / self._spreads.clamp(min=1e-3)
        fitness = deviations.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS) @ deviations.new_tensor(
            _SIGNS_WEIGHTS
        )
        return gates_log_odds(sight.margins) - self._alert * fitness


def _signs(sight: Sight) -> Tensor:
    """Give two signs that an image is of a class: its margin over the nouns, and over the other classes."""
    sureness = (_SCORES_SCALE * sight.scores).softmax(dim=1).amax(dim=1).logit(1e-3)
    return torch.stack([sight.margins, sureness], dim=1)
