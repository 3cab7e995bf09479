"""Puts a method together for a model and a list of classes, and warns of names that the model cannot read."""

import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sealegs.errors import quoted
from sealegs.inputs.classes import ClassSpec
from sealegs.learner import Labeller, Learner
from sealegs.methods.parts.method import LearningMethod, Method
from sealegs.methods.parts.options import Options
from sealegs.model.backbones import DEFAULT_MODEL
from sealegs.model.clip import Model
from sealegs.model.devices import own_torch_modes

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class Assembly:
    labeller: Labeller
    learner: Learner | None


@own_torch_modes()
def assemble(
    classes: tuple[ClassSpec, ...],
    method_name: str,
    method_type: type[Method[Any]],
    options: Options,
    model: Model,
    seed: int,
) -> Assembly:
    _warn_of_other_scripts(classes, model)
    columns = _first_twins(classes, model)
    columns = columns if method_type.keeps_twin_classes else list(dict.fromkeys(columns))
    method = method_type(model, [classes[k].wordings for k in columns], options, seed)
    # A feature that this model cannot give is refused now, and not at the first image.
    method.features()
    learner = Learner(method) if isinstance(method, LearningMethod) else None
    return Assembly(Labeller(classes, method_name, method, np.array(columns)), learner)


def _first_twins(classes: Sequence[ClassSpec], model: Model) -> list[int]:
    """For each class, find the first one with the same tokens, which is nearly always itself."""
    wordings = [spec.wordings for spec in classes]
    in_each_part = zip(*(part.text.first_twins(wordings, model.cache) for part in model.parts), strict=True)
    first_with: dict[tuple[int, ...], int] = {}
    firsts = [first_with.setdefault(each, index) for index, each in enumerate(in_each_part)]
    if twins := [classes[index].label for index, first in enumerate(firsts) if first != index]:
        warnings.warn(
            f"the model cannot tell {_listed(twins)} from an earlier class, which wins the tie", stacklevel=2
        )
    return firsts


def _warn_of_other_scripts(classes: Sequence[ClassSpec], model: Model) -> None:
    english = [part.name for part in model.parts if part.text.knows_only_english]
    if english and (foreign := [text for spec in classes for text in spec.wordings if _is_foreign(text)]):
        warnings.warn(
            f"the model {english[0]!r} knows only English, so it will misread {_listed(foreign)}; "
            f"word the classes in English, or choose the model {DEFAULT_MODEL}",
            stacklevel=2,
        )


def _is_foreign(text: str) -> bool:
    """One Greek letter among Latin ones, as in "α particle", is still English."""
    letters = [letter for letter in unicodedata.normalize("NFKC", text) if letter.isalpha()]
    others = sum(not unicodedata.name(letter, "").startswith("LATIN") for letter in letters)
    return others > 1 or others == len(letters) == 1


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + more
