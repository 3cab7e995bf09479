"""All that the user has said in a review, which is on disk before any call returns."""

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from pydantic import BaseModel, ValidationError

from sealegs.atomic import real_path, write_atomically
from sealegs.errors import SealegsError, quoted
from sealegs.inputs.class_files import merged, read_classes
from sealegs.inputs.classes import ClassSpec, as_classes
from sealegs.inputs.source import Source
from sealegs.inputs.spellings import Spellings
from sealegs.reviewing.answer_file import UNANSWERED, Answer, AnswerFile

FORMAT_VERSION = 1
_CHANGES_KEPT = 1000


class _Notes(BaseModel):
    """They say which list the saved classes stand in for, and let a renaming that was cut off be finished."""

    version: int = FORMAT_VERSION
    given: tuple[ClassSpec, ...]
    renamed: tuple[str, str] | None = None


class Work:
    """The answers, the audit's checks and the classes. It is for one thread at a time."""

    def __init__(self, source: Source, given: tuple[ClassSpec, ...], answers: Path, checks: Path) -> None:
        if real_path(answers) == real_path(checks):
            raise SealegsError(f"{answers} cannot hold both the answers and the audit's true labels")
        self.classes_file = answers.with_suffix(".classes.json")
        self._given, self._notes_file = given, answers.with_suffix(".review.json")
        self._changes: dict[str, dict[int, tuple[Answer, str | None]]] = {}
        """For each change, this has each row's earlier answer, and the change that gave that."""
        self._latest_change: dict[int, str | None] = {}
        with ExitStack() as opened:
            self.answers = AnswerFile(answers, source)
            opened.callback(self.answers.close)
            self.checks = AnswerFile(checks, source)
            opened.callback(self.checks.close)
            self._load()
            self.close = opened.pop_all().close

    @property
    def has_own_classes(self) -> bool:
        return self.classes != self._given

    def refresh(self) -> None:
        """Take in what the user has changed in the files. Undo then leaves those rows alone."""
        before = self.answers.labels
        self.answers.refresh(self.spellings)
        if (after := self.answers.labels) is not before:
            for row, _ in before.items() ^ after.items():
                self._latest_change[row] = None
        self.checks.refresh(self.spellings)

    def answer(self, labels: Mapping[int, str | None], path_of: Callable[[int], str]) -> str:
        self.refresh()
        earlier = {
            row: (self.answers.labels.get(row, UNANSWERED), self._latest_change.get(row)) for row in labels
        }
        self.answers.change(self._spelled(labels), path_of, self.spellings)
        self._changes[change := secrets.token_hex(8)] = earlier
        self._latest_change.update(dict.fromkeys(labels, change))
        if len(self._changes) > _CHANGES_KEPT:
            del self._changes[next(iter(self._changes))]
        return change

    def undo(self, change: str, path_of: Callable[[int], str]) -> list[int]:
        self.refresh()
        earlier = self._changes.get(change, {})
        rows = [row for row in earlier if self._latest_change.get(row) == change]
        if rows:
            self.answers.change(
                self._spelled({row: earlier[row][0] for row in rows}), path_of, self.spellings
            )
            self._latest_change.update({row: earlier[row][1] for row in rows})
        return rows

    def check(self, labels: Mapping[int, Answer], path_of: Callable[[int], str]) -> None:
        self.refresh()
        self.checks.change(self._spelled(labels), path_of, self.spellings)

    def classes_with(self, label: str | None, spec: ClassSpec | None) -> tuple[ClassSpec, ...]:
        """Give the list with `spec` in place of `label`. One of the two may be None, to add or remove."""
        self.refresh()
        specs = merged(self.classes)
        labels = [each.label for each in specs]
        if label is not None and label not in labels:
            raise SealegsError(f"{quoted(label)} is no longer one of the classes")
        if spec and spec.label.casefold() in (other.casefold() for other in labels if other != label):
            raise SealegsError(f"there is already a class {quoted(spec.label)}")
        used = (*self.answers.labels.values(), *self.checks.labels.values())
        if label is not None and (spec is None or spec.background) and label in used:
            raise SealegsError(
                f"{quoted(label)} has answers or checks; give those images another label first"
            )
        place = len(specs) if label is None else labels.index(label)
        # A class file reads an underscore as a space, and must give back just this list.
        read = (
            [ClassSpec(spec.label, [w.replace("_", " ") for w in spec.wordings], spec.background)]
            if spec
            else []
        )
        return as_classes(merged([*specs[:place], *read, *specs[place + 1 :]]))

    def set_classes(self, classes: tuple[ClassSpec, ...], renamed: tuple[str, str] | None) -> None:
        self.refresh()
        _write(self._notes_file, _Notes(given=self._given, renamed=renamed).model_dump_json())
        lines = (json.dumps(asdict(spec), ensure_ascii=False) for spec in classes)
        _write(self.classes_file, "[\n  " + ",\n  ".join(lines) + "\n]")
        self._use(classes)
        if renamed:
            self._rename(*renamed)

    def _load(self) -> None:
        notes = self._read_notes()
        saved = read_classes(self.classes_file) if notes and self.classes_file.exists() else self._given
        self._use(saved if notes and self._given == notes.given else self._given)
        labels = {spec.label for spec in self.classes}
        if notes and (renamed := notes.renamed) and renamed[0] not in labels and renamed[1] in labels:
            for file in (self.answers, self.checks):
                file.refresh(Spellings([*self.classes, ClassSpec(renamed[0])]))
            self._rename(*renamed)
        self.refresh()

    def _read_notes(self) -> _Notes | None:
        if not self._notes_file.exists():
            return None
        try:
            notes = _Notes.model_validate_json(self._notes_file.read_bytes())
        except ValidationError as error:
            raise SealegsError(f"{self._notes_file} is damaged, or is from a newer sealegs") from error
        if notes.version != FORMAT_VERSION:
            raise SealegsError(f"{self._notes_file} has format {notes.version}; upgrade sealegs to read it")
        return notes

    def _use(self, classes: Sequence[ClassSpec]) -> None:
        self.classes, self.spellings = tuple(classes), Spellings(classes)

    def _rename(self, old: str, new: str) -> None:
        for file in (self.answers, self.checks):
            file.rename(old, new, self.spellings)
        for earlier in self._changes.values():
            earlier.update({row: (new, change) for row, (label, change) in earlier.items() if label == old})

    def _spelled(self, labels: Mapping[int, Answer]) -> dict[int, Answer]:
        return {
            row: each if each is UNANSWERED else self.spellings.label_for(each)
            for row, each in labels.items()
        }


def _write(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(f"{text}\n".encode())
