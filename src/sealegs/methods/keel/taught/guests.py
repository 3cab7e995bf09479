"""The images that join the remembered ones because of the answers, for as long as those stand."""

from sealegs.batch import Batch
from sealegs.methods.keel.memory import RecentImages
from sealegs.methods.keel.taught.lesson import Answered

_AMPLE_SCENE = 1024


def guests_for(answers: Answered, memory: RecentImages, latest: Batch) -> Batch:
    """The memory itself never depends on the answers, so their order beside `fit` or `step` cannot matter."""
    guests = memory.empty(len(latest) + _AMPLE_SCENE)
    # An ample scene does as well with no guests, who would have every image worked out again.
    if len(memory.images) < _AMPLE_SCENE and _gate_misses_a_class(answers):
        guests.add(memory.unseen(latest))
    if (room := _AMPLE_SCENE - len(memory.images) - len(guests.images)) > 0:
        spaced = answers.images[:: len(answers.images) // _AMPLE_SCENE + 1]
        guests.add(guests.unseen(memory.unseen(spaced))[:room])
    return guests.images


def _gate_misses_a_class(answers: Answered) -> bool:
    """A name such as "part 7741" fits no image, so its images were taken for strangers and not remembered."""
    of_a_class = answers.classes >= 0
    classes, turned_away = answers.classes[of_a_class], answers.margins[of_a_class] < 0
    counts = classes.bincount()
    return bool(((2 * classes[turned_away].bincount(minlength=len(counts)) >= counts) & (counts > 0)).any())
