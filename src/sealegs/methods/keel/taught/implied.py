"""People answer the labels that are wrong, and pass over those that are right. This puts the latter back.

Taken for a fair sample, ten corrections would say that the class names are never right.
"""

import torch
from torch import Tensor

from sealegs.methods.keel.consensus import ramp
from sealegs.methods.keel.taught.scene import Scene, Sight, kinship
from sealegs.model.onednn import dot_products

_SHARE_OF_THE_CONFIDENCE = 0.8
_MOST_ACCURACY, _LEAST_ERROR = 0.95, 0.3
_MOST_IMPLIED = 512
_SAME_LOOK = 0.995
_RANK_OF_UNSURE_LABELS, _CORE_FOR_EACH_CORRECTION, _LARGEST_CORE = 0.35, 2, 6
_WEIGHT_OF_THE_NAMES, _WEIGHT_OF_THE_DOUBT = 0.6, 0.4
_ACCURACY_OF_IDLE_NAMES, _NEARNESS_OF_CORRECTIONS = 0.2, (0.2, 0.5)


def implied_places(scene: Scene, answered: Sight, classes: Tensor) -> Tensor:
    """Give the scene's images whose unlabelled labels are to count as answers. A fair sample implies none."""
    of_a_class, own = classes >= 0, scene.own
    wrong = of_a_class & (answered.scores.argmax(dim=1) != classes)
    right = int((of_a_class & ~wrong).sum())
    expected = _SHARE_OF_THE_CONFIDENCE * float(scene.confidences(answered)[of_a_class].sum())
    if right >= expected:
        return classes[:0]
    accuracy = min(scene.consensus.calibration.accuracy, _MOST_ACCURACY)
    misses = _nearness_of_misses(scene, answered, classes)[wrong]
    nearness = (float(misses.sum()) + accuracy - _ACCURACY_OF_IDLE_NAMES) / (len(misses) + 1)
    corrections = int(of_a_class.sum()) * (1 - right / expected) * ramp(nearness, *_NEARNESS_OF_CORRECTIONS)
    count = min(int(corrections * accuracy / (1 - accuracy)), _MOST_IMPLIED, len(own.scores) // 2)
    # By Bayes's rule, a label is as likely to be wrong as the corrections are common around it.
    near = kinship(own.looks.around, answered.looks.around[wrong])
    errors = max(1 - accuracy, _LEAST_ERROR) * near.mean(dim=1) / scene.density
    chances = scene.confidences(own) * (1 - errors).clamp(min=0)
    free = (own.margins >= 0) & (dot_products(own.looks.own, answered.looks.own).amax(dim=1) < _SAME_LOOK)
    # Each image keeps its draw, so one more answer changes few of those that are chosen.
    draws = 1 - torch.rand(len(chances), generator=torch.Generator().manual_seed(0)).to(chances.device)
    drawn = (
        ((chances * free).square() / draws).topk(min(count, int((chances * free).count_nonzero()))).indices
    )
    share = corrections / int(of_a_class.sum())
    places: Tensor = torch.cat([drawn, _cores(scene, answered, wrong, free, share)]).unique()
    return places


def _cores(scene: Scene, answered: Sight, wrong: Tensor, free: Tensor, share: float) -> Tensor:
    """A class whose unsure labels were corrected keeps its surest, or two corrections could empty it."""
    guesses, confidences = scene.own.scores.argmax(dim=1), scene.confidences(scene.own)
    corrected, theirs = answered.scores[wrong].argmax(dim=1), scene.confidences(answered)[wrong]
    cores = [guesses[:0]]
    for k in corrected.unique().tolist():
        members, own = (free & (guesses == k)).nonzero()[:, 0], theirs[corrected == k]
        if len(members) and float((confidences[members, None] < own).float().mean()) < _RANK_OF_UNSURE_LABELS:
            surer = members[confidences[members] > own.median()]
            count = min(round(share * min(_CORE_FOR_EACH_CORRECTION * len(own), _LARGEST_CORE)), len(surer))
            cores.append(surer[confidences[surer].topk(count).indices])
    return torch.cat(cores)


def _nearness_of_misses(scene: Scene, answered: Sight, classes: Tensor) -> Tensor:
    """Give 1 for the least sure label, if its true class is the names' next choice. Chance gives 0.

    That tells corrections of good names from a fair sample under names that mislead.
    """
    named, others = answered.looks.named, answered.scores.shape[1] - 2
    ahead = named > named.gather(1, classes[:, None].clamp(min=0))
    ahead.scatter_(1, answered.scores.argmax(dim=1, keepdim=True), False)
    in_order = scene.confidences(scene.own).sort().values
    by_doubt = 1 - 2 * torch.searchsorted(in_order, scene.confidences(answered)) / len(in_order)
    by_names, weight = 1 - 2 * ahead.sum(dim=1) / max(others, 1), _WEIGHT_OF_THE_NAMES * others / (others + 1)
    return by_doubt.lerp(by_names, weight / (weight + _WEIGHT_OF_THE_DOUBT))
