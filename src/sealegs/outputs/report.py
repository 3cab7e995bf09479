"""One HTML page about a run. It has no script and loads nothing, and its size does not grow with the run."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import NDArray

from sealegs.atomic import write_atomically
from sealegs.inputs.source import Source
from sealegs.outputs.summary import ReadSummary
from sealegs.outputs.tally import FAILED, Tally
from sealegs.outputs.thumbnails import shortened, thumbnails
from sealegs.outputs.verdict import Verdict
from sealegs.progress import Progress

_MOST_CLASSES = 1000
_MOST_CLASS_THUMBNAILS = 2 * _MOST_CLASSES
_AT_EACH_END = 4
_MOST_CHANGES, _OF_A_CHANGE = 20, 8
_CLASSES_IN_THE_MATRIX = 30
_BINS = 20


@dataclass(frozen=True)
class _Class:
    name: str
    images: int
    zero_shot_images: int | None
    surest: list[int]
    least_sure: list[int]


@dataclass(frozen=True)
class _Change:
    before: str
    after: str
    images: int
    rows: list[int]


@dataclass(frozen=True)
class Report:
    title: str
    setting: str
    """The method and the model, in words."""
    source: Source
    files: ReadSummary
    tally: Tally
    verdict: Verdict | None

    def write(self, path: Path, progress: Progress) -> None:
        tally, classes, changes = self.tally, [*_classes(self.tally)], [*_changes(self.tally)]
        rows = {row for each in classes for row in (*each.surest, *each.least_sure)}
        rows |= {row for change in changes for row in change.rows}
        confidences = tally.confidences[tally.adapted != FAILED]
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters.update(number="{:,}".format, shortened=shortened)
        template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
        page = template.render(
            run=self,
            classes=classes,
            others=[images for _, images in tally.by_size()[_MOST_CLASSES:]],
            withheld=int(tally.counts(tally.final())[tally.background :].sum()),
            changes=changes,
            changed=len(tally.changed_rows()),
            histogram=np.histogram(confidences.clip(0, 1), _BINS, (0, 1))[0].tolist(),
            median=float(np.median(confidences)),
            matrix=self.verdict and self.verdict.matrix(_CLASSES_IN_THE_MATRIX),
            thumbnails=thumbnails(self.source, rows, tally.versions, progress),
        )
        with write_atomically(path) as file:
            file.write(page.encode(errors="backslashreplace"))


def _classes(tally: Tally) -> Iterator[_Class]:
    shown, final, zero_shot = tally.by_size()[:_MOST_CLASSES], tally.final(), tally.counts(tally.zero_shot)
    at_each_end = min(_AT_EACH_END, _MOST_CLASS_THUMBNAILS // (2 * sum(images > 0 for _, images in shown)))
    order = np.lexsort((-tally.confidences, final))
    starts = np.searchsorted(final[order], [code for code, _ in shown])
    for (code, images), start in zip(shown, starts, strict=True):
        rows = order[start : start + images]
        top = min(at_each_end, (images + 1) // 2)
        before = None if code == tally.unsure else int(zero_shot[code])
        yield _Class(
            tally.names[code], images, before, rows[:top].tolist(), rows[top:][-at_each_end:].tolist()
        )


def _changes(tally: Tally) -> Iterator[_Change]:
    """The commonest, each with rows from its surest to its least sure."""
    changed = tally.changed_rows()
    pairs = tally.zero_shot[changed].astype(np.int64) * len(tally.names) + tally.adapted[changed]
    kinds, counts = np.unique(pairs, return_counts=True)
    for kind in kinds[np.argsort(-counts, kind="stable")[:_MOST_CHANGES]]:
        rows = changed[pairs == kind]
        before, after = (tally.names[code] for code in divmod(kind, len(tally.names)))
        yield _Change(before, after, len(rows), _spread(rows[np.argsort(-tally.confidences[rows])]))


def _spread(rows: NDArray[np.intp]) -> list[int]:
    return [int(rows[round(place)]) for place in np.linspace(0, len(rows) - 1, min(len(rows), _OF_A_CHANGE))]
