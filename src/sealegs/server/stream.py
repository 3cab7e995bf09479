"""One named stream: its classifier, its own thread, and its file."""

from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from pydantic import BaseModel

from sealegs.classifier import Classifier
from sealegs.inputs.encoded import Encoded
from sealegs.model import workers
from sealegs.result import Result

T = TypeVar("T")

RECENT_FRAMES = 200


class Record(BaseModel, frozen=True):
    """What is saved beside the classifier's state, in the same file."""

    frozen: bool = False
    images: int = 0
    failed: int = 0
    confidences: tuple[float, ...] = ()
    disagreements: tuple[bool, ...] = ()
    dropped_updates: int = 0

    @property
    def mean_confidence(self) -> float | None:
        return fmean(self.confidences) if self.confidences else None

    @property
    def disagreement(self) -> float | None:
        return fmean(self.disagreements) if self.disagreements else None

    def after(self, result: Result, dropped_updates: int) -> "Record":
        read = [row for row, error in enumerate(result.errors) if error is None]
        differing = (result.labels[row] != result.zero_shot_labels[row] for row in read)
        return Record(
            frozen=self.frozen,
            images=self.images + len(read),
            failed=self.failed + len(result) - len(read),
            confidences=(*self.confidences, *result.confidences[read].tolist())[-RECENT_FRAMES:],
            disagreements=(*self.disagreements, *differing)[-RECENT_FRAMES:],
            dropped_updates=dropped_updates,
        )


class Stream:
    """All that touches the classifier runs on one thread, in the order in which it was asked for."""

    def __init__(self, file: Path, start: Callable[[], Classifier], saved: Record | None = None) -> None:
        self._file = file
        self._thread = workers.start("stream", 1)
        self._start, self._started = start, None if saved is None else start()
        self._saved = saved
        self.record = saved or Record()
        """Replaced whole, so that any thread may read it."""

    def label(self, frames: Future[Encoded]) -> Future[Result]:
        """The frames take their place now, while they are still being encoded."""

        def job() -> Result:
            classifier = self._classifier()
            result = (classifier.predict if self.record.frozen else classifier.step)(frames.result())
            classifier.rest()
            self.record = self.record.after(result, classifier.dropped_updates)
            return result

        return self._thread.submit(job)

    def freeze(self, frozen: bool) -> Future[Record]:
        def job() -> Record:
            self.record = self.record.model_copy(update={"frozen": frozen})
            return self._save()

        return self._thread.submit(job)

    def reset(self) -> Future[Record]:
        def job() -> Record:
            self._classifier().reset()
            self.record = Record()
            return self._save()

        return self._thread.submit(job)

    def save(self) -> Future[Record]:
        return self._thread.submit(self._save)

    def delete(self) -> Future[None]:
        return self._last(lambda: self._file.unlink(missing_ok=True))

    def close(self) -> Future[Record]:
        return self._last(self._save)

    def _last(self, job: Callable[[], T]) -> Future[T]:
        done = self._thread.submit(job)
        self._thread.shutdown(wait=False)
        return done

    def _classifier(self) -> Classifier:
        self._started = self._started or self._start()
        return self._started

    def _save(self) -> Record:
        if self.record is not self._saved:
            self._classifier().save(self._file, notes=self.record.model_dump(mode="json"))
            self._saved = self.record
        return self.record
