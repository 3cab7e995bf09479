"""The changes to one file of labels, each of which can be undone without undoing a later one."""

import secrets
from collections.abc import Callable, Mapping

from sealegs.inputs.spellings import Spellings
from sealegs.reviewing.answer_file import UNANSWERED, Answer, AnswerFile

_CHANGES_KEPT = 1000


class History:
    def __init__(self, file: AnswerFile) -> None:
        self.file = file
        self._changes: dict[str, dict[int, tuple[Answer, str | None]]] = {}
        """For each change, this has each row's earlier answer, and the change that gave that."""
        self._latest: dict[int, str | None] = {}

    def refresh(self, spellings: Spellings) -> None:
        """Take in what the user has changed in the file. Undo then leaves those rows alone."""
        before = self.file.labels
        self.file.refresh(spellings)
        if (after := self.file.labels) is not before:
            self._latest.update((row, None) for row, _ in before.items() ^ after.items())

    def change(
        self, answers: Mapping[int, Answer], path_of: Callable[[int], str], spellings: Spellings
    ) -> str:
        earlier = {row: (self.file.labels.get(row, UNANSWERED), self._latest.get(row)) for row in answers}
        self.file.change(answers, path_of, spellings)
        self._changes[change := secrets.token_hex(8)] = earlier
        self._latest.update(dict.fromkeys(answers, change))
        if len(self._changes) > _CHANGES_KEPT:
            del self._changes[next(iter(self._changes))]
        return change

    def undo(self, change: str, path_of: Callable[[int], str], spellings: Spellings) -> list[int]:
        earlier = self._changes.get(change, {})
        if rows := [row for row in earlier if self._latest.get(row) == change]:
            self.file.change({row: earlier[row][0] for row in rows}, path_of, spellings)
            self._latest.update({row: earlier[row][1] for row in rows})
        return rows

    def rename(self, old: str, new: str, spellings: Spellings) -> None:
        self.file.rename(old, new, spellings)
        for earlier in self._changes.values():
            earlier.update({row: (new, change) for row, (label, change) in earlier.items() if label == old})
