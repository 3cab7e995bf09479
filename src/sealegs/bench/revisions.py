"""Tells whether a stored run was made by the same rule as a method has now."""

import hashlib
import inspect
from pathlib import Path
from typing import Any

from sealegs import methods
from sealegs.methods.parts.method import Method

_METHODS_FOLDER = Path(methods.__file__).parent

# Stored runs name each method by its digest at 0.1.0. While `methods/` has this digest, those still hold.
# After an edit there, put in the new digest, and delete the line of any method whose results have changed.
CHECKED_SOURCE = "1d5cf347185f22b4"
_RELEASED = {
    "cotta": "78c77eeb3a012c14",
    "memo": "4004c9200aa6a149",
    "oga": "c0a097ac1fd9e866",
    "pseudo-label": "879acdbf7e9f0b41",
    "rmt": "a34f71bc01f675e4",
    "sar": "14f7ec27bd31d6b2",
    "scp": "18d70a7f7922bbf2",
    "stata": "763e08725bebdc9c",
    "tda": "a9cfd34c2b5346b7",
    "tent": "18eacc518db2f1dc",
    "tpt": "1a80e5edf3b7e321",
    "zero": "548f4ea301a9508f",
    "zero-shot": "cbec2c6adbe9d438",
}


def method_digest(method: type[Method[Any]], *, has_twin_classes: bool = False) -> str:
    """A method's digest changes when its source does, so that an edited method is run again."""
    # 0.1.0 split the probability of a class that is listed twice, so its runs of such a list do not hold.
    if (
        (name := methods.name_of(method)) in _RELEASED
        and not has_twin_classes
        and digest_of_methods() == CHECKED_SOURCE
    ):
        return _RELEASED[name]
    own = {Path(inspect.getfile(base)) for base in method.__mro__ if issubclass(base, Method)}
    folders = {
        _METHODS_FOLDER / "parts",
        *(file.parent for file in own if file.parent.parent == _METHODS_FOLDER),
    }
    return _digest(own | {file for folder in folders for file in folder.rglob("*.py")})


def digest_of_methods() -> str:
    return _digest(set(_METHODS_FOLDER.rglob("*.py")))


def _digest(files: set[Path]) -> str:
    # As text, the source is the same whichever line ends a checkout gave it.
    return hashlib.sha256("".join(sorted(file.read_text("utf-8") for file in files)).encode()).hexdigest()[
        :16
    ]
