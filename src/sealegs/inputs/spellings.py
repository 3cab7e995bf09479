"""Finds the class that a typed label means, and the nearest right spelling of a wrong one."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Set
from difflib import get_close_matches
from heapq import nlargest

from sealegs.atomic import BACKGROUND_FOLDER, folder_names
from sealegs.errors import SealegsError, quoted
from sealegs.inputs.classes import ClassSpec

HOW_TO_SAY_NONE = "for an image of none of the classes, write `none`"

_NONE_OF_THESE = ("none", "none of these", "(none)", "(none of these)", "(background)")
_SHORTLIST, _MOST_CHARACTERS_COMPARED = 200, 200


class Spellings:
    """Finds a label as a table or a class folder spells it, or else in any letter case."""

    def __init__(self, classes: Sequence[ClassSpec]) -> None:
        self._labels = labels = [*dict.fromkeys(spec.label for spec in classes if not spec.background)]
        self._exact: dict[str, str | None] = dict(zip(folder_names(labels), labels, strict=False))
        self._exact |= dict.fromkeys(
            [BACKGROUND_FOLDER, *(spec.label for spec in classes if spec.background)]
        )
        self._exact |= {label: label for label in labels}
        self._loose: dict[str, str | None] = dict.fromkeys(_NONE_OF_THESE)
        self._loose |= {_loosely(name): label for name, label in reversed(self._exact.items())}

    def label_for(self, text: object) -> str | None:
        """None stands for "none of these", in the result as in the argument."""
        if text is None:
            return None
        if not isinstance(text, str):
            raise SealegsError(f"{quoted(str(text))} is not one of the classes; give a class's name, or None")
        if text in self._exact:
            return self._exact[text]
        if _loosely(text) not in self._loose:
            hint = nearest_spelling(text, self._labels)
            raise SealegsError(f"{quoted(text)} is not one of the classes{hint}; {HOW_TO_SAY_NONE}")
        return self._loose[_loosely(text)]

    def text_for(self, label: str | None) -> str:
        """Spell a label for a file. A class may itself be called "none"."""
        return label or next(text for text in _NONE_OF_THESE if self.label_for(text) is None)

    def labels_for(self, texts: Iterable[object]) -> list[str | None]:
        if isinstance(texts, str | bytes | Set | Mapping) or not isinstance(texts, Iterable):
            raise SealegsError(f"labels must be a list with one for each image, not {type(texts).__name__}")
        labels = []
        for place, text in enumerate(texts):
            try:
                labels.append(self.label_for(text))
            except SealegsError as error:
                raise SealegsError(f"labels[{place}]: {error}") from error
        return labels


def nearest_spelling(text: str, right_ones: Iterable[str]) -> str:
    """Give words to end a message with. difflib is slow, so it sees only a shortlist."""
    typed = _compared(text)
    pairs = {typed[start : start + 2] for start in range(len(typed) - 1)}

    def likeness(right: str) -> float:
        return sum(map((own := _compared(right)).__contains__, pairs)) - abs(len(own) - len(typed)) / 10

    shortlist = {_compared(each): each for each in nlargest(_SHORTLIST, right_ones, key=likeness)}
    nearest = get_close_matches(typed, shortlist, 1, cutoff=0)
    return "".join(f" (the nearest is {quoted(shortlist[each])})" for each in nearest)


def _compared(text: str) -> str:
    return text[-_MOST_CHARACTERS_COMPARED:].casefold()


def _loosely(label: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label).lstrip("'").replace("_", " ").casefold().split())
