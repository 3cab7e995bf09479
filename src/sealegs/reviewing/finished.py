"""A review's outputs. They come from the very calls that `sealegs classify` makes, and so equal its own."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from sealegs.errors import SealegsError
from sealegs.inputs.source import Source
from sealegs.outputs.class_folders import write_class_folders
from sealegs.outputs.destinations import check_state
from sealegs.outputs.report import write_report
from sealegs.outputs.table import TableWriter
from sealegs.outputs.waiting import WaitingResults
from sealegs.result import Result
from sealegs.reviewing.images import EncodedImages
from sealegs.reviewing.learning import Settings, Wanted
from sealegs.scoring.audit import find_threshold
from sealegs.scoring.checks import checks_of
from sealegs.tally import Tally


class Finished:
    """What `Review.finish` returns. It is for one thread at a time, and later answers do not change it."""

    def __init__(
        self,
        source: Source,
        images: EncodedImages,
        wanted: Wanted,
        checks: Mapping[int, str | None],
        settings: Settings,
    ) -> None:
        self._source, self._checks, self.classifier = source, checks, wanted.start.copy()
        images.teach(self.classifier, wanted.answers)
        label = self.classifier.iter_predict if settings.frozen else self.classifier.iter_fit_predict
        self._results, self._least = WaitingResults(label(images.encoded)), settings.min_confidence
        if settings.min_accuracy:
            if not checks:
                raise SealegsError("a least accuracy needs an audit; check some images first")
            self._least = max(
                self._least, find_threshold(Tally(self), source, checks, settings.min_accuracy).confidence
            )

    def __iter__(self) -> Iterator[Result]:
        return (piece.withhold_below(self._least) for piece in self._results)

    def write_table(self, path: str | os.PathLike[str]) -> None:
        with TableWriter(path) as table:
            for piece in self:
                table.write(piece)

    def write_report(self, path: str | os.PathLike[str]) -> None:
        can_score = len(checks_of(tally := Tally(self), self._source, self._checks).rows)
        write_report(tally, self._source, path, truth=self._checks if can_score else None)

    def write_class_folders(self, path: str | os.PathLike[str], *, link: bool = False) -> None:
        write_class_folders(Tally(self), self._source, path, link=link)

    def save(self, path: str | os.PathLike[str]) -> None:
        check_state(Path(path))
        self.classifier.save(path)
