"""Classes, and lists of them from Python or from the command line."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sealegs.errors import SealegsError, brief, quoted

# This is far above what any tokenizer takes. Tokenizing one long word takes quadratic time.
MAX_NAME_CHARACTERS = 1000
MAX_CLASSES = 50_000


@dataclass(frozen=True)
class ClassSpec:
    """A class that needs more than a name.

    Args:
        label: The name that results carry.
        wordings: What the model reads, and averages. By default it is the label, with spaces for underscores.
        background: An image that is nearest to a background class gets no label, and the status "none".

    Raises:
        SealegsError: A name is empty, too long or not text.

    Example:
        >>> classifier = Classifier(["forest", ClassSpec("water", wordings=["river", "lake"])])
    """

    label: str
    wordings: Sequence[str] = ()
    background: bool = False

    def __post_init__(self) -> None:
        label = _clean(self.label)
        given = [self.wordings] if isinstance(self.wordings, str) else list(self.wordings or ())
        object.__setattr__(self, "label", label)
        object.__setattr__(self, "background", bool(self.background))
        object.__setattr__(self, "wordings", tuple(map(_clean, given or [label.replace("_", " ")])))


def _clean(name: object) -> str:
    if not isinstance(name, str):
        raise SealegsError(f"a class name must be text, not {type(name).__name__}")
    if len(name) > MAX_NAME_CHARACTERS:
        raise SealegsError(f"class name too long: {quoted(name)} has over {MAX_NAME_CHARACTERS} characters")
    name = unicodedata.normalize("NFC", " ".join(name.split()))
    if not name:
        raise SealegsError("a class name is empty")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise SealegsError(f"the class name {quoted(name)} holds a control character or is not UTF-8 text")
    return name


def as_classes(classes: Iterable[str | ClassSpec]) -> tuple[ClassSpec, ...]:
    # A set has no order to give the indices, and a mapping's values would be lost.
    if isinstance(classes, str | bytes | set | Mapping) or not isinstance(classes, Iterable):
        raise SealegsError(f"classes must be a list of names, not {type(classes).__name__}")
    specs = tuple(entry if isinstance(entry, ClassSpec) else ClassSpec(entry) for entry in classes)
    if len(specs) < 2:
        found = f"only {quoted(specs[0].label)}" if specs else "none"
        raise SealegsError(f"at least two classes are needed, and the list has {found}")
    if len(specs) > MAX_CLASSES:
        raise SealegsError(f"the list has {len(specs):,} classes, over the limit of {MAX_CLASSES:,}")
    if all(spec.background for spec in specs):
        raise SealegsError("every class is a background class")
    return specs


def classes_by_label(classes: Sequence[ClassSpec]) -> dict[str | None, int]:
    """Give the first class with each label that an answer can name, and -1 for None."""
    named = [(spec.label, k) for k, spec in enumerate(classes) if not spec.background]
    return dict([(None, -1), *reversed(named)])


def split_names(text: str) -> list[str]:
    """Split names between commas. One that holds a comma goes in double quotes."""
    lines = re.sub(r'" +(?=,|$)', '"', text).splitlines()
    try:
        names = [name for row in csv.reader(lines, skipinitialspace=True, strict=True) for name in row]
    except csv.Error as error:
        raise SealegsError(f"cannot read the class list; check its double quotes: {brief(error)}") from error
    return [name for name in names if name.strip()]
