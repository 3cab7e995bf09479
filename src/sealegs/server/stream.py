"""One named stream: its classifier, its own thread, and its file."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from pydantic import BaseModel

from sealegs.classifier import Classifier
from sealegs.errors import SealegsError, brief
from sealegs.inputs.source import Source
from sealegs.model import workers
from sealegs.result import Result
from sealegs.server.limits import Refusal

T = TypeVar("T")

RECENT_FRAMES = 200


class StreamStats(BaseModel, frozen=True):
    """A stream's counts and flag, which are saved in the same file as its classifier's state."""

    frozen: bool = False
    images: int = 0
    failed: int = 0
    confidences: tuple[float, ...] = ()
    disagreements: tuple[bool, ...] = ()
    dropped_updates: int = 0
    set_aside: int = 0
    answers: int = 0
    warning: str | None = None

    @property
    def mean_confidence(self) -> float | None:
        return fmean(self.confidences) if self.confidences else None

    @property
    def disagreement(self) -> float | None:
        return fmean(self.disagreements) if self.disagreements else None

    @property
    def weak_match(self) -> bool:
        return self.warning is not None

    def after(self, result: Result, classifier: Classifier) -> "StreamStats":
        read = [row for row, error in enumerate(result.errors) if error is None]
        known = [row for row in read if row not in result.strangers and row not in result.taught]
        differing = (result.labels[row] != result.zero_shot_labels[row] for row in known)
        return StreamStats(
            frozen=self.frozen,
            images=self.images + len(read),
            failed=self.failed + len(result) - len(read),
            confidences=(*self.confidences, *result.confidences[known].tolist())[-RECENT_FRAMES:],
            disagreements=(*self.disagreements, *differing)[-RECENT_FRAMES:],
            dropped_updates=classifier.dropped_updates,
            set_aside=self.set_aside + len(result.strangers),
            answers=classifier.answer_count,
            warning=result.methods_warning,
        )


class LiveStream:
    """What clients ask of it runs on its own thread, in the order in which it was asked for."""

    def __init__(
        self,
        file: Path,
        start: Callable[[], Classifier],
        saved: StreamStats | None,
        on_failed_save: Callable[[Exception], None],
    ) -> None:
        self._file, self._on_failed_save = file, on_failed_save
        self._thread = workers.Pool("stream", 1)
        self._start, self._started = start, None if saved is None else start()
        self._changing, self._snapshot_due, self._ended = threading.Lock(), False, False
        self.stats = self._saved = saved or StreamStats()
        """They are replaced whole, so that any thread may read them."""

    def label(self, frames: Future[Source], check_wanted: Callable[[], None]) -> Future[Result]:
        """The frames take their place now, while they are still being encoded."""

        def job() -> Result:
            encoded = frames.result()
            check_wanted()
            with self._change() as classifier:
                result = (classifier.predict if self.stats.frozen else classifier.step)(encoded)
                self.stats = self.stats.after(result, classifier)
            return result

        return self._thread.submit(job)

    def teach(self, images: Source, labels: Sequence[str | None]) -> Future[StreamStats]:
        def change(classifier: Classifier) -> tuple[Classifier, StreamStats]:
            try:
                return classifier.copy().teach(images, labels), self.stats
            except SealegsError as error:
                raise Refusal(422, str(error)) from error

        return self._thread.submit(self._change_for_good, change)

    def freeze(self, frozen: bool) -> Future[StreamStats]:
        def change(classifier: Classifier) -> tuple[Classifier, StreamStats]:
            changed = classifier.copy()
            if frozen:
                # Queued frames count in keel's labels, and `predict` would leave them out.
                changed.step([], flush=True)
            return changed, self.stats.model_copy(update={"frozen": frozen})

        return self._thread.submit(self._change_for_good, change)

    def reset(self, template: Classifier) -> Future[StreamStats]:
        return self._thread.submit(self._change_for_good, lambda _: (template.copy(), StreamStats()))

    def _change_for_good(self, change: Callable[[Classifier], tuple[Classifier, StreamStats]]) -> StreamStats:
        """The change gives another classifier, which takes over only once it is on disk."""
        with self._change() as classifier:
            changed, stats = change(classifier)
            stats = stats.model_copy(update={"answers": changed.answer_count})
            try:
                changed.save(self._file, notes=stats.model_dump(mode="json"))
            except Exception as error:
                self._on_failed_save(error)
                raise Refusal(
                    507, f"the stream is left as it was, since it cannot be saved: {brief(error)}"
                ) from error
            self._started, self.stats, self._saved = changed, stats, stats
            return stats

    def snapshot(self) -> None:
        """Save now if the stream is idle, or else once its step ends. It never waits behind requests."""
        self._snapshot_due = True
        if self._changing.acquire(blocking=False):
            try:
                self._save()
            finally:
                self._changing.release()

    def delete(self) -> Future[None]:
        return self._end(lambda: self._file.unlink(missing_ok=True))

    def close(self) -> Future[bool]:
        """Save and end the stream. The result says whether all of it is on disk."""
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
        if self._started and self.stats is not self._saved and not self._ended:
            try:
                self._started.save(self._file, notes=self.stats.model_dump(mode="json"))
                self._saved = self.stats
            except Exception as error:  # Whatever the cause, the stream goes on and the next one may work.
                self._on_failed_save(error)
        return self.stats is self._saved
