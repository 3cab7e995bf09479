"""What keel tells the user when the class names seem not to work on their images."""

from sealegs.methods.keel.consensus import Consensus

_LEAST_IMAGES = 20
_LEAST_ACCURACY = 0.42
# Labels that are all alike are all right or all wrong, so the estimate says less.
_LEAST_ACCURACY_IN_ONE_CLASS = 0.55
_LEAST_ABOVE_CHANCE = 0.12
_SHARE_OF_ONE_CLASS = 0.75

# They hold no figures, so that Python shows a loop's warning once.
_NEXT_STEPS = (
    "Check a sample against true labels (--truth, or sealegs.score). If many are wrong, teach it a few "
    'answers (--ask, or suggest and teach), word the classes by how they look, or try the model "best".'
)
_CANNOT_TELL = (
    f"the model probably cannot tell these classes apart, so many labels may be wrong. {_NEXT_STEPS}"
)
_ONE_CLASS = (
    "either nearly all the images show one class, or the model cannot tell these classes apart. "
    f"{_NEXT_STEPS}"
)


def weak_match(consensus: Consensus | None) -> str | None:
    if consensus is None or len(scores := consensus.own_scores) < _LEAST_IMAGES:
        return None
    one_class = consensus.calibration.largest_share >= _SHARE_OF_ONE_CLASS
    least = _LEAST_ACCURACY_IN_ONE_CLASS if one_class else _LEAST_ACCURACY
    if consensus.calibration.accuracy >= max(least, 1 / scores.shape[1] + _LEAST_ABOVE_CHANCE):
        return None
    return _ONE_CLASS if one_class else _CANNOT_TELL
