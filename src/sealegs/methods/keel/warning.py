"""What keel tells the user when the class names seem not to work on their images."""

from sealegs.methods.keel.consensus import Consensus

_LEAST_IMAGES = 20
_LEAST_ACCURACY = 0.42
_LEAST_ABOVE_CHANCE = 0.12
_SHARE_OF_ONE_CLASS = 0.75

# They hold no figures, so that Python shows a loop's warning once.
_NEXT_STEPS = (
    "Check a sample against true labels (--truth, or sealegs.score). If many are wrong, word the classes by "
    'how they look, merge those that look alike, or try the model "best".'
)
_CANNOT_TELL = (
    f"the model probably cannot tell these classes apart, so many labels may be wrong. {_NEXT_STEPS}"
)
_ONE_CLASS = (
    "either nearly all the images show one class, or the model cannot tell these classes apart. "
    f"{_NEXT_STEPS}"
)
_STRANGERS = (
    "most images match none of the class names, and are set aside. If they do show these classes, the model "
    "probably cannot tell them apart: word the classes by how they look, or give set_aside=false and check a "
    "sample against true labels."
)


def weak_match(consensus: Consensus | None, share_of_strangers: float, images: int) -> str | None:
    if images < _LEAST_IMAGES:
        return None
    if consensus and len(scores := consensus.own_scores) >= _LEAST_IMAGES:
        least = max(_LEAST_ACCURACY, 1 / scores.shape[1] + _LEAST_ABOVE_CHANCE)
        if consensus.calibration.accuracy < least:
            largest = int(scores.argmax(dim=1).bincount().max())
            return _ONE_CLASS if largest >= _SHARE_OF_ONE_CLASS * len(scores) else _CANNOT_TELL
    return _STRANGERS if share_of_strangers > 0.5 else None
