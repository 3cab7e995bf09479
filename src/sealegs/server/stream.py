"""One named stream: its classifier, its own thread, and its file."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from pydantic import BaseModel

from sealegs.classifier import Classifier
from sealegs.errors import brief
from sealegs.inputs.encoded import Encoded
from sealegs.model import workers
from sealegs.result import Result
from sealegs.server.limits import Refusal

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
    """What clients ask of it runs on its own thread, in the order in which it was asked for."""

    def __init__(
        self,
        file: Path,
        start: Callable[[], Classifier],
        saved: Record | None,
        on_failed_save: Callable[[Exception], None],
    ) -> None:
        self._file, self._on_failed_save = file, on_failed_save
        self._thread = workers.Pool("stream", 1)
        self._start, self._started = start, None if saved is None else start()
        self._changing, self._snapshot_due, self._ended = threading.Lock(), False, False
        self.record = self._saved = saved or Record()
        """Replaced whole, so that any thread may read it."""

    def label(self, frames: Future[Encoded], check_wanted: Callable[[], None]) -> Future[Result]:
        """The frames take their place now, while they are still being encoded."""

        def job() -> Result:
            encoded = frames.result()
            check_wanted()
            with self._change() as classifier:
                result = (classifier.predict if self.record.frozen else classifier.step)(encoded)
                self.record = self.record.after(result, classifier.dropped_updates)
            return result

        return self._thread.submit(job)

    def freeze(self, frozen: bool) -> Future[Record]:
        def change(classifier: Classifier) -> Record:
            if frozen:
                # Queued frames count in keel's labels, and `predict` would leave them out.
                classifier.step([], flush=True)
            return self.record.model_copy(update={"frozen": frozen})

        return self._thread.submit(self._change_for_good, change)

    def reset(self) -> Future[Record]:
        def change(classifier: Classifier) -> Record:
            classifier.reset()
            return Record()

        return self._thread.submit(self._change_for_good, change)

    def _change_for_good(self, change: Callable[[Classifier], Record]) -> Record:
        """The change is made to a copy, which takes over only once it is on disk."""
        with self._change() as classifier:
            record = change(changed := classifier.copy())
            try:
                changed.save(self._file, notes=record.model_dump(mode="json"))
            except Exception as error:
                self._on_failed_save(error)
                raise Refusal(
                    507, f"the stream is left as it was, since it cannot be saved: {brief(error)}"
                ) from error
            self._started, self.record, self._saved = changed, record, record
            return record

    def snapshot(self) -> None:
        """Now if it is idle, or else once its step ends. It never waits behind the stream's requests."""
        self._snapshot_due = True
        if self._changing.acquire(blocking=False):
            try:
                self._save()
            finally:
                self._changing.release()

    def delete(self) -> Future[None]:
        return self._end(lambda: self._file.unlink(missing_ok=True))

    def close(self) -> Future[bool]:
        """Whether all of it is on disk."""
        return self._end(self._save)

    def _end(self, last: Callable[[], T]) -> Future[T]:
        def job() -> T:
            with self._changing:
                try:
                    return last()
                finally:
                    self._ended = True

        done = self._thread.submit(job)
        self._thread.shutdown(wait=False)
        return done

    @contextmanager
    def _change(self) -> Iterator[Classifier]:
        with self._changing:
            self._started = self._started or self._start()
            yield self._started
            # With many streams, the graphs kept for their next steps would add up to gigabytes.
            self._started.rest()
            if self._snapshot_due:
                self._save()

    def _save(self) -> bool:
        self._snapshot_due = False
        if self._started and self.record is not self._saved and not self._ended:
            try:
                self._started.save(self._file, notes=self.record.model_dump(mode="json"))
                self._saved = self.record
            except Exception as error:  # whatever the cause, the stream goes on and the next one may work
                self._on_failed_save(error)
        return self.record is self._saved
