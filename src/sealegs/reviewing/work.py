"""All that the user has said in a review, which is on disk before any call returns."""

import json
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
from sealegs.reviewing.answer_file import Answer, AnswerFile
from sealegs.reviewing.history import History

FORMAT_VERSION = 1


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
        with ExitStack() as opened:
            self.answers = AnswerFile(answers, source)
            opened.callback(self.answers.close)
            self.checks = AnswerFile(checks, source)
            opened.callback(self.checks.close)
            self._histories = {file: History(file) for file in (self.answers, self.checks)}
            self._load()
            self.close = opened.pop_all().close

    @property
    def has_own_classes(self) -> bool:
        return self.classes != self._given

    def refresh(self) -> None:
        for history in self._histories.values():
            history.refresh(self.spellings)

    def change(self, file: AnswerFile, labels: Mapping[int, Answer], path_of: Callable[[int], str]) -> str:
        self.refresh()
        return self._histories[file].change(labels, path_of, self.spellings)

    def undo(self, change: str, path_of: Callable[[int], str]) -> list[int]:
        self.refresh()
        return [
            row for each in self._histories.values() for row in each.undo(change, path_of, self.spellings)
        ]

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
        try:
            self.refresh()
        except SealegsError as error:
            if saved == self.classes:
                raise
            raise SealegsError(
                f"{error}. For the classes as the page left them, give --classes-file {self.classes_file}"
            ) from error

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
        for history in self._histories.values():
            history.rename(old, new, self.spellings)


def _write(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(f"{text}\n".encode())
