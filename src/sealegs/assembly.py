"""Puts a method together for a model and a list of classes, and warns of names that the model cannot read."""

import unicodedata
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sealegs.answers import NO_ANSWERS, Answers
from sealegs.errors import count, quoted
from sealegs.inputs.classes import ClassSpec
from sealegs.learner import Labeller, Learner
from sealegs.methods.parts.method import LearningMethod, Method, TeachableMethod, copy_of
from sealegs.methods.parts.options import Options
from sealegs.model.backbones import DEFAULT_MODEL
from sealegs.model.clip import Model
from sealegs.model.devices import own_torch_modes
from sealegs.rows import Chunk, Row, rechunk
from sealegs.state import Description, write_state

_NAMES_SHOWN = 5
_PLAINLY, _ROWS_AT_A_TIME = 0.5, 1024


class Assembly:
    """A method with its labeller, its learner if it learns, and all its answers."""

    @own_torch_modes()
    def __init__(
        self,
        classes: tuple[ClassSpec, ...],
        method_name: str,
        method_type: type[Method[Any]],
        options: Options,
        model: Model,
        seed: int,
    ) -> None:
        _warn_of_other_scripts(classes, model)
        self._classes, self._name, self._type = classes, method_name, method_type
        self._options, self._model, self._seed = options, model, seed
        self._first_twins = _first_twins(classes, model)
        self.answers = NO_ANSWERS
        self.labeller, self.learner = self._built(self._columns(()))

    @own_torch_modes()
    def set_answers(self, answers: Answers) -> None:
        """Those for a label that is no class are kept, and count again if it comes back."""
        class_of_label = self.labeller.class_of_label
        applying = answers.among(class_of_label)
        classes = [class_of_label[label] for label in applying.labels]
        if (columns := self._columns(set(classes))) != self.labeller.class_of_column.tolist():
            state = self.state()
            self.labeller, self.learner = self._built(columns)
            self.restore(state, 0)
        if isinstance(method := self.labeller.method, TeachableMethod):
            column_of = {-1: -1, **{k: column for column, k in reversed([*enumerate(columns)])}}
            taught = torch.tensor([column_of[k] for k in classes], dtype=torch.int64)
            method.teach(applying.images.to(self._model.device), taught.to(self._model.device))
        self.answers, self.labeller = answers, replace(self.labeller, answers=applying)

    def state(self) -> dict[str, Tensor]:
        return self.learner.state() if self.learner else {}

    def description(self, notes: dict[str, Any] | None = None) -> Description:
        return Description(
            model=self._model.name,
            model_fingerprint=self._model.fingerprint,
            method=self._name,
            options=self._options.model_dump(mode="json"),
            classes=self._classes,
            seed=self._seed,
            dropped_updates=self.learner.method.dropped_updates if self.learner else 0,
            answers=self.answers.labels,
            notes=notes or {},
        )

    def save(self, path: Path, notes: dict[str, Any] | None) -> None:
        write_state(path, self.description(notes), self.state() | self.answers.state())

    @own_torch_modes()
    def restore(
        self, state: Mapping[str, Tensor], dropped_updates: int, *, of_other_classes: bool = False
    ) -> None:
        if self.learner:
            self.learner.restore(copy_of(state), of_other_classes=of_other_classes)
            self.learner.method.dropped_updates = dropped_updates

    @own_torch_modes()
    def reset(self) -> None:
        self.set_answers(NO_ANSWERS)
        if self.learner:
            self.learner.reset()

    @own_torch_modes()
    def take_over(self, other: "Assembly") -> None:
        """Go on from what the same method learned, and was taught, with other classes."""
        self.restore(other.state(), 0, of_other_classes=True)
        old, new = {*other.labeller.class_of_label}, self.labeller.class_of_label.keys()
        by_case = {label.casefold(): label for label in new - old if label}
        respelled = {
            label: by_case[label.casefold()] for label in old - new if label and label.casefold() in by_case
        }
        answers = other.answers.respelled(respelled)
        self.set_answers(answers.where(~self._outdated(answers, new - old - {*respelled.values()})))
        if gone := [label for label in answers.labels if label in old and label not in new]:
            warnings.warn(
                f"{count(len(gone), 'answer')} for {_listed([*dict.fromkeys(map(str, gone))])} will not "
                "count while no class has that label",
                stacklevel=4,
            )
        if dropped := len(other.answers) - len(self.answers):
            warnings.warn(
                f'dropped {count(dropped, "answer")} of "none of these", whose images a new class fits',
                stacklevel=4,
            )

    def _outdated(self, answers: Answers, added: Collection[str | None]) -> Tensor:
        """Mark each "none of these" whose image an added class plainly fits."""
        is_none = torch.tensor([label is None and bool(added) for label in answers.labels], dtype=torch.bool)
        if not is_none.any():
            return is_none
        self.set_answers(answers.where(~is_none))
        images = answers.images[is_none]
        chunks = rechunk([Chunk([Row(None)] * len(images), images)], _ROWS_AT_A_TIME)
        results = (self.labeller.label(chunk).withhold_below(_PLAINLY) for chunk in chunks)
        fitted = [label in added for result in results for label in result.labels]
        return is_none.masked_scatter(is_none, torch.tensor(fitted))

    def _columns(self, answered: Collection[int]) -> list[int]:
        """A class that reads like an earlier one gets a column of its own once an answer names it."""
        columns = [k if k in answered else first for k, first in enumerate(self._first_twins)]
        return columns if self._type.keeps_twin_classes else list(dict.fromkeys(columns))

    def _built(self, columns: list[int]) -> tuple[Labeller, Learner | None]:
        wordings = [self._classes[k].wordings for k in columns]
        method = self._type(self._model, wordings, self._options, self._seed)
        # A feature that this model cannot give is refused now, and not at the first image.
        method.features()
        labeller = Labeller(self._classes, self._name, method, np.array(columns))
        return labeller, Learner(method) if isinstance(method, LearningMethod) else None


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
