"""A person's review of a set: looking, answering and checking, while the labels follow."""

import os
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sealegs.classifier import Classifier
from sealegs.errors import SealegsError, quoted
from sealegs.inputs.classes import ClassSpec
from sealegs.inputs.source import Inputs, as_repeatable_source
from sealegs.result import check_confidence
from sealegs.reviewing.answer_file import UNANSWERED
from sealegs.reviewing.finished import Finished
from sealegs.reviewing.images import EncodedImages
from sealegs.reviewing.labels import Card, Labels
from sealegs.reviewing.learning import Learning, Settings, Wanted
from sealegs.reviewing.work import Work
from sealegs.run import check_teachable
from sealegs.scoring.audit import Threshold, check_accuracy, draw_audit, find_threshold
from sealegs.scoring.score import NothingToScoreError, Score, score


@dataclass(frozen=True)
class Status:
    round: int
    """How often the images have been labelled. At 0 there is nothing to look at yet."""
    stage: tuple[str, int, int | None] | None
    """During a long step, this has its name, the images done and their total."""
    learning: bool
    choosing: bool
    error: str | None
    warning: str | None
    questions: list[int]
    views: dict[str, int]
    images_of: dict[str, int]
    answers_of: dict[str, int]
    answers: int
    checks: int


class Review:
    """All that the review page does, as calls that any thread may make. It learns on a thread of its own.

    Images go by their row's number. Each answer is saved before its call returns.

    Args:
        classifier: Where to start. It must be one that can be taught, and is left as it is.
        images: A list or source whose images have paths.
        answers: A CSV as `read_answers` reads, which is made if it is not there. Changes to the classes are
            saved beside it, and count again when a review starts with the same classes.
        checks: The CSV for the audit's true labels. By default it is NAME.audit.csv beside `answers`.
        frozen: Learn from the answers alone, and not from the images.
        min_confidence, min_accuracy: As the command's flags. The second applies only in `finish`.

    Raises:
        SealegsError: The method cannot be taught, a file is not valid, or another review is using it.

    Example:
        >>> with Review(Classifier(["forest", "river"]), Folder("photos"), "answers.csv") as review:
        ...     review.answer({review.wait().questions[0]: "river"})
        ...     review.finish().write_table("labels.csv")
    """

    def __init__(
        self,
        classifier: Classifier,
        images: Inputs,
        answers: str | os.PathLike[str],
        *,
        checks: str | os.PathLike[str] | None = None,
        frozen: bool = False,
        min_confidence: float = 0,
        min_accuracy: float | None = None,
    ) -> None:
        check_teachable(classifier)
        check_confidence(min_confidence)
        if min_accuracy is not None:
            check_accuracy(min_accuracy)
        self.source, self.answers_file = as_repeatable_source(images), Path(answers)
        self.checks_file = Path(checks or f"{self.answers_file.with_suffix('')}.audit.csv")
        self._settings = Settings(frozen, min_confidence, min_accuracy)
        self._lock, self._changing_classes = threading.RLock(), threading.Lock()
        self._work = work = Work(self.source, classifier.classes, self.answers_file, self.checks_file)
        try:
            self._given = classifier.prepare(self.source.recorded_model).copy()
            start = self._given.with_classes(work.classes) if work.has_own_classes else self._given
        except BaseException:
            work.close()
            raise
        self._learning = Learning(self.source, Wanted(start, work.answers.labels), self._settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._learning.stop()
        self._work.close()

    @property
    def classes(self) -> tuple[ClassSpec, ...]:
        return self._work.classes

    @property
    def classes_file(self) -> Path | None:
        """If the review has changed the classes, this file holds them."""
        return self._work.classes_file if self._work.has_own_classes else None

    def status(self) -> Status:
        """Say how far it is. This also takes in any edit to the files."""
        learning, problem = self._learning, None
        with self._lock:
            try:
                self._work.refresh()
            except SealegsError as error:
                problem = f"{error}. Nothing can be saved until that is mended"
            self._follow()
            answers, checks = self._work.answers.labels, self._work.checks.labels
        # In this order, the labels are never older than the round and the flag say.
        is_behind, number, labels = learning.is_behind, learning.round, learning.labels
        views, images_of = labels.counts(answers) if labels else ({}, {})
        return Status(
            round=number,
            stage=learning.stage,
            learning=is_behind,
            choosing=learning.is_choosing,
            error=problem or learning.error,
            warning=labels.tally.warning if labels else None,
            questions=learning.questions(),
            views=views,
            images_of=images_of,
            answers_of=dict(Counter(filter(None, answers.values()))),
            answers=len(answers),
            checks=len(checks),
        )

    def wait(self) -> Status:
        """Wait until the labels and the questions follow from all the answers."""
        self.status()
        self._learning.wait()
        if (status := self.status()).error:
            raise SealegsError(status.error)
        return status

    def rows(self, view: str = "all", label: str | None = None) -> list[int]:
        """List a view's rows, least sure first, or only those of them with this label.

        The views are "all", "none", "unsure", "taught", "failed", "changed" from zero-shot's label, and
        "moved" by the latest answers.
        """
        return list(self._labels.rows(view, label, self._work.answers.labels).tolist())

    def cards(self, rows: Iterable[int]) -> list[Card]:
        """Give each row's path, status, label, confidence and likeliest classes."""
        labels, images, answers = self._labels, self._images, self._work.answers.labels
        return [labels.card(row, images.rows[row], answers) for row in map(images.check_row, rows)]

    def picture(self, row: int, *, large: bool = False) -> bytes:
        """Give a JPEG of at most 192 pixels a side, or 1,280 if `large`."""
        return self._images.picture(row, large=large)

    def most_like(self, row: int, count: int = 12) -> list[int]:
        return self._images.most_like(row, count)

    def answer(self, labels: Mapping[int, str | None]) -> str:
        """Save a label for each row, and give the name by which to undo that. None is "none of these"."""
        with self._lock:
            change = self._work.change(self._work.answers, labels, self._images.path_of)
            self._follow()
        return change

    def undo(self, change: str) -> list[int]:
        """Take a change back, and give its rows. A row that was answered again since is left as it is."""
        with self._lock:
            rows = self._work.undo(change, self._images.path_of)
            self._follow()
        return rows

    def skip(self, row: int) -> None:
        """Ask no more about this image."""
        self._learning.skip(self._images.check_row(row))

    def change_class(self, label: str | None, spec: ClassSpec | None) -> None:
        """Put `spec` in place of the class `label`, whose answers follow it. None adds or removes one."""
        if label and (spec is None or spec.label != label) and label in self._given.labeller.answers.labels:
            raise SealegsError(
                f"the loaded state has answers for {quoted(label)}, so it can only be reworded"
            )
        with self._changing_classes:
            with self._lock:
                classes = self._work.classes_with(label, spec)
            start = self._given.with_classes(classes)
            with self._lock:
                # The class may have got an answer meanwhile.
                self._work.classes_with(label, spec)
                renamed = (label, spec.label) if label and spec and spec.label != label else None
                self._work.set_classes(classes, renamed)
                self._learning.want(Wanted(start, self._work.answers.labels))

    def to_check(self, count: int = 1) -> list[int]:
        """Give the next rows of a random audit."""
        passed = [*self._work.checks.labels, *self._work.answers.labels]
        return draw_audit(self._labels.tally, count, checked=passed, seed=self._given.seed)

    def check(self, row: int, label: str | None) -> str:
        """Save a true label, which scores the labels and teaches nothing. `undo` takes what it gives."""
        with self._lock:
            return self._work.change(self._work.checks, {row: label}, self._images.path_of)

    def teach_checks(self) -> list[str]:
        """Make the audit's true labels into answers, so that the audit starts again. That is two changes."""
        with self._lock:
            self._work.refresh()
            checks, answers = self._work.checks.labels, self._work.answers.labels
            taught = self.answer({row: label for row, label in checks.items() if row not in answers})
            return [
                taught,
                self._work.change(self._work.checks, dict.fromkeys(checks, UNANSWERED), self._images.path_of),
            ]

    def score(self) -> Score | None:
        """Score the labels by the audit, if it has any image that has not taught."""
        tally = self._labels.tally
        try:
            return score(tally, self.source, self._checks_for(tally.code_of))
        except NothingToScoreError:
            return None

    def threshold(self) -> Threshold | None:
        """Say which labels `min_accuracy` would keep, if it was given."""
        tally, accuracy = self._labels.tally, self._settings.min_accuracy
        return (
            find_threshold(tally, self.source, self._checks_for(tally.code_of), accuracy)
            if accuracy
            else None
        )

    def finish(self) -> Finished:
        """Label all afresh, as `sealegs classify` would from the saved files.

        What it returns has `write_table`, `write_report`, `write_class_folders` and `save`, each with a path.
        """
        with self._lock:
            self._work.refresh()
            self._follow()
            wanted, checks = self._learning.wanted, self._work.checks.labels
        return Finished(self.source, self._images, wanted, checks, self._settings)

    def _checks_for(self, labels: Mapping[str | None, int]) -> dict[int, str | None]:
        """Just after a change of the classes, the images still have the old ones."""
        return {row: label for row, label in self._work.checks.labels.items() if label in labels}

    def _follow(self) -> None:
        if (wanted := self._learning.wanted).answers is not self._work.answers.labels:
            self._learning.want(Wanted(wanted.start, self._work.answers.labels))

    @property
    def _labels(self) -> Labels:
        if (labels := self._learning.labels) is None:
            raise SealegsError(self._learning.error or "the images are not labelled yet; call wait first")
        return labels

    @property
    def _images(self) -> EncodedImages:
        if (images := self._learning.images) is None:
            raise SealegsError(self._learning.error or "the images are not encoded yet; call wait first")
        return images
