"""The streams of one service, which share a model, and their saving."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Self, TypeVar

from sealegs.atomic import remove_drafts
from sealegs.classifier import Classifier
from sealegs.errors import SealegsError, brief, quoted
from sealegs.inputs.encoder import warm_up
from sealegs.inputs.source import Item, Source
from sealegs.model import workers
from sealegs.result import Result
from sealegs.server.limits import STOPPING, Limits, Refusal
from sealegs.server.state_folder import StateFolder, recorded_model_in
from sealegs.server.stream import LiveStream, StreamStats

T = TypeVar("T")


class Service:
    """Every stream starts as a copy of `template`. Use it in a `with` block, whose end saves them all."""

    def __init__(
        self,
        template: Classifier,
        folder: StateFolder,
        limits: Limits,
        save_seconds: float,
        warn: Callable[[str], None],
    ) -> None:
        self.template, self.limits = template, limits
        self.failed_saves = 0
        self._folder, self._save_seconds, self._warn = folder, save_seconds, warn
        # A method that cannot take an open stream says so now.
        template.prepare(recorded_model_in(folder.path)).step([])
        warm_up(template.features)
        self._streams = {
            name: self._stream(name, partial(_given, classifier), stats)
            for name, classifier, stats in list(folder.saved_streams(template))
        }
        self._deletions: dict[str, Future[None]] = {}
        self._refusing = False
        self._lock, self._ending = threading.Lock(), threading.Event()
        # Their threads only wait for the encoder's. Twice the cores keeps those fed with single frames.
        self._intake = workers.Pool("intake", 2 * workers.cores())
        self._saver = threading.Thread(target=self._save_now_and_then, name="sealegs-saver")

    def __enter__(self) -> Self:
        self._saver.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.refuse_the_rest()
        self._ending.set()
        self._saver.join()
        closings = {name: stream.close() for name, stream in self._streams.items()}
        wait(list(self._deletions.values()))
        unsaved = [name for name, closing in closings.items() if not closing.result()]
        self._intake.shutdown()
        if unsaved:
            raise SealegsError(f"these streams keep only their last snapshot: {', '.join(unsaved)}")

    def refuse_the_rest(self) -> None:
        """Turn down the frames whose step has not begun, for a shutdown that cannot wait."""
        self._refusing = True

    def stats(self) -> dict[str, StreamStats]:
        with self._lock:
            return {name: self._streams[name].stats for name in sorted(self._streams)}

    def check_room_for(self, name: str) -> None:
        if name not in self._streams and len(self._streams) >= self.limits.streams:
            raise Refusal(429, f"the limit of {self.limits.streams} streams is reached; delete one")

    def label(self, name: str, items: Sequence[Item]) -> Future[Result]:
        with self._lock:
            return self._made(name).label(self._intake.submit(self._encode, items), self._check_wanted)

    def teach(self, name: str, images: Source, labels: Sequence[str | None]) -> Future[StreamStats]:
        with self._lock:
            return self._made(name).teach(images, labels)

    def encode_answered(self, items: Sequence[Item]) -> Future[Source]:
        return self._intake.submit(self._encode_all, items)

    def ask(self, name: str, request: Callable[[LiveStream], T]) -> T:
        with self._lock:
            return request(self._existing(name))

    def delete(self, name: str) -> Future[None]:
        with self._lock:
            self._deletions = {other: job for other, job in self._deletions.items() if not job.done()}
            self._deletions[name] = self._existing(name).delete()
            del self._streams[name]
            return self._deletions[name]

    def _made(self, name: str) -> LiveStream:
        """The first frames or answers under a name make its stream."""
        self.check_room_for(name)
        if name not in self._streams:
            self._streams[name] = self._stream(
                name, partial(self._new_classifier, name, self._deletions.get(name))
            )
        return self._streams[name]

    def _existing(self, name: str) -> LiveStream:
        if name not in self._streams:
            raise Refusal(404, f"there is no stream named {name}")
        return self._streams[name]

    def _encode(self, items: Sequence[Item]) -> Source:
        def while_wanted() -> Iterator[Item]:
            for item in items:
                self._check_wanted()
                yield item

        # The encoder is quicker for a frame that it knows to be alone.
        return self.template.encode(while_wanted() if items[1:] else list(while_wanted()))

    def _encode_all(self, items: Sequence[Item]) -> Source:
        """A reply to answers has no rows in which to say that one was lost."""
        encoded = self._encode(items)
        for chunk in encoded.stored_chunks(self.template.model, self.template.features):
            if failed := [row for row in chunk.rows if row.error]:
                raise Refusal(422, f"{quoted(failed[0].path or '')} cannot be read: {failed[0].error}")
        return encoded

    def _check_wanted(self) -> None:
        if self._refusing:
            raise Refusal(503, STOPPING)

    def _new_classifier(self, name: str, deletion: Future[None] | None) -> Classifier:
        # Without the wait, an earlier stream of this name could still delete the new one's file.
        wait([deletion] if deletion else [])
        remove_drafts(self._folder.file_for(name))
        return self.template.copy()

    def _stream(
        self, name: str, start: Callable[[], Classifier], saved: StreamStats | None = None
    ) -> LiveStream:
        def on_failed_save(error: Exception) -> None:
            self.failed_saves += 1
            self._warn(f"cannot save the stream {name}: {brief(error)}")

        return LiveStream(self._folder.file_for(name), start, saved, on_failed_save)

    def _save_now_and_then(self) -> None:
        while not self._ending.wait(self._save_seconds):
            with self._lock:
                streams = list(self._streams.values())
            for stream in streams:
                stream.snapshot()


def _given(classifier: Classifier) -> Classifier:
    return classifier
