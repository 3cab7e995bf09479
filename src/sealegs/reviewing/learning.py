"""The thread that encodes a review's images, and labels them again whenever the answers or classes change."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sealegs.classifier import Classifier
from sealegs.errors import brief
from sealegs.inputs.source import Source
from sealegs.result import Result
from sealegs.reviewing.images import EncodedImages
from sealegs.reviewing.labels import Labels
from sealegs.rows import Chunk, rechunk, reporting

_ROWS_AT_A_TIME = 2048
_QUESTIONS, _FEW_QUESTIONS = 16, 6
# A method's notes on an image take about three times its features, and four numbers for each class.
_MOST_BYTES_OF_NOTES = 2 * 2**30


@dataclass(frozen=True)
class Settings:
    frozen: bool
    min_confidence: float
    min_accuracy: float | None


@dataclass(frozen=True)
class Wanted:
    start: Classifier
    """It has the review's classes, and has seen neither its images nor its answers. It is only copied."""
    answers: Mapping[int, str | None]


class _Stopped(Exception):
    """The review was closed during a long step."""


class Learning:
    """Other threads read its public fields, each of which is replaced whole."""

    def __init__(self, source: Source, wanted: Wanted, settings: Settings) -> None:
        self._source, self._settings = source, settings
        self.wanted, self._news, self._stopped = wanted, threading.Condition(), False
        self._tried: Wanted | None = None
        self._learned: Wanted | None = None
        self._is_resting = self._has_asked_all = self._has_just_learned = False
        self._skipped: frozenset[int] = frozenset()
        self._suggested: list[int] = []
        self.images: EncodedImages | None = None
        self.labels: Labels | None = None
        self.stage: tuple[str, int, int | None] | None = ("Starting", 0, None)
        self.error: str | None = None
        self.round = 0
        self._thread = threading.Thread(target=self._work, name="sealegs-review", daemon=True)
        self._thread.start()

    @property
    def is_behind(self) -> bool:
        return self._tried is not self.wanted

    @property
    def is_choosing(self) -> bool:
        return not self._has_asked_all and not self.error and len(self.questions()) < _FEW_QUESTIONS

    def questions(self) -> list[int]:
        return [row for row in self._suggested if row not in self.wanted.answers and row not in self._skipped]

    def want(self, wanted: Wanted) -> None:
        with self._news:
            self.wanted, self._has_asked_all, self._is_resting = wanted, False, False
            self._news.notify_all()

    def skip(self, row: int) -> None:
        with self._news:
            self._skipped, self._has_asked_all, self._is_resting = self._skipped | {row}, False, False
            self._news.notify_all()

    def wait(self) -> None:
        with self._news:
            self._news.wait_for(lambda: self._is_resting or self._stopped)

    def stop(self) -> None:
        with self._news:
            self._stopped = True
            self._news.notify_all()
        self._thread.join()

    def _work(self) -> None:
        while wanted := self._next():
            try:
                self._has_just_learned = wanted is not self._tried
                if self._has_just_learned:
                    self._learn(wanted)
                else:
                    self._choose()
                self.error = None
            except _Stopped:
                return
            except Exception as error:  # The page must say so, and the answers are safe on disk.
                self.error = brief(error)
            self._tried, self.stage = wanted, None

    def _next(self) -> Wanted | None:
        with self._news:
            while not self._stopped:
                # A user who answers faster than it learns must still get questions.
                if self.is_choosing and (
                    not self.is_behind or (self._has_just_learned and not self.questions())
                ):
                    return self._tried
                if self.is_behind:
                    return self.wanted
                self._is_resting = True
                self._news.notify_all()
                self._news.wait()
        return None

    def _learn(self, wanted: Wanted) -> None:
        self.images = images = self.images or EncodedImages(wanted.start, self._source, self._report)
        learned, self._learned = self._learned, None
        if learned is None or learned.start is not wanted.start:
            self._begin(wanted.start, images)
        elif gone := [
            row for row in learned.answers.keys() - wanted.answers.keys() if not images.rows[row].error
        ]:
            self._classifier.forget(images.some(gone))
        # All are taught again, since a copy of an image may have shared its answer.
        images.teach(self._classifier, wanted.answers)
        results = self._results()
        if len(images.rows) > _ROWS_AT_A_TIME:
            results = reporting(results, self._report, "Labelling", len(images.rows))
        self.labels, self._learned = Labels(results, self.labels), wanted
        self.round += 1

    def _begin(self, start: Classifier, images: EncodedImages) -> None:
        self._chunks: list[tuple[Chunk, dict[str, Any] | None]] = []
        self._classifier, self._suggested = start.copy(), []
        if not self._settings.frozen:
            self._classifier.fit(images.encoded, progress=lambda _, *done: self._report("Learning", *done))
        width = sum(rows.shape[1] for rows in images.chunk.batch.tensors.values())
        noted = _MOST_BYTES_OF_NOTES // (4 * (3 * width + 4 * len(start.classes)))
        size = together if (together := start.method.rows_together) > 1 else _ROWS_AT_A_TIME
        for number, chunk in enumerate(rechunk([images.chunk], size)):
            self._chunks.append((chunk, {} if number * size < noted else None))

    def _results(self) -> Iterator[Result]:
        for chunk, notes in self._chunks:
            self._check_not_stopped()
            yield self._classifier.labeller.label(chunk, notes=notes).withhold_below(
                self._settings.min_confidence
            )

    def _choose(self) -> None:
        assert self.images
        wanted, skipped = self.wanted, self._skipped
        self._suggested = self._classifier.suggest(self.images.encoded, _QUESTIONS + len(skipped))
        with self._news:
            self._has_asked_all = wanted is self.wanted and skipped is self._skipped and not self.is_behind

    def _report(self, stage: str, done: int, total: int | None) -> None:
        self._check_not_stopped()
        self.stage = stage, done, total

    def _check_not_stopped(self) -> None:
        if self._stopped:
            raise _Stopped
