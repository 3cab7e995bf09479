"""The streams of one service, which share a model, and their saving."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, Self, TypeVar

from sealegs.atomic import remove_drafts
from sealegs.classifier import Classifier
from sealegs.errors import SealegsError, brief
from sealegs.inputs.encoded import Encoded
from sealegs.inputs.encoding import encode_images
from sealegs.inputs.item import Item
from sealegs.model import workers
from sealegs.result import Result
from sealegs.server.limits import Limits, Refusal
from sealegs.server.state_folder import StateFolder
from sealegs.server.stream import Record, Stream

T = TypeVar("T")


class Service:
    """Every stream starts as `template` is. Use it in a `with` block, whose end saves them all."""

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
        template.step([])
        template.model.image.ready()
        self._features = template.method.features()
        self._streams = {
            name: Stream(folder.file_for(name), partial(_given, classifier), record)
            for name, classifier, record in list(folder.saved_streams(template))
        }
        self._deletions: dict[str, Future[None]] = {}
        self._lock, self._stopping = threading.Lock(), threading.Event()
        # Their threads only wait for the encoder's. Twice the cores keeps those fed with single frames.
        self._intake = workers.start("intake", 2 * workers.cores())
        self._saver = threading.Thread(target=self._save_now_and_then, name="sealegs-saver")

    def __enter__(self) -> Self:
        self._saver.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._saver.join()
        failures = self._save_all(Stream.close)
        wait(list(self._deletions.values()))
        self._intake.shutdown()
        if failures:
            raise SealegsError(f"{failures[0]}; its last snapshot is kept")

    def records(self) -> dict[str, Record]:
        with self._lock:
            return {name: self._streams[name].record for name in sorted(self._streams)}

    def check_room_for(self, name: str) -> None:
        if name not in self._streams and len(self._streams) >= self.limits.streams:
            raise Refusal(429, f"the limit of {self.limits.streams} streams is reached; delete one")

    def label(self, name: str, items: Sequence[Item]) -> Future[Result]:
        """The first frames under a name make its stream."""
        with self._lock:
            self.check_room_for(name)
            if name not in self._streams:
                start = partial(self._new_classifier, name, self._deletions.get(name))
                self._streams[name] = Stream(self._folder.file_for(name), start)
            return self._streams[name].label(self._intake.submit(self._encode, items))

    def ask(self, name: str, request: Callable[[Stream], T]) -> T:
        with self._lock:
            return request(self._existing(name))

    def delete(self, name: str) -> Future[None]:
        with self._lock:
            self._deletions = {other: job for other, job in self._deletions.items() if not job.done()}
            self._deletions[name] = self._existing(name).delete()
            del self._streams[name]
            return self._deletions[name]

    def _existing(self, name: str) -> Stream:
        if name not in self._streams:
            raise Refusal(404, f"there is no stream named {name}")
        return self._streams[name]

    def _encode(self, items: Sequence[Item]) -> Encoded:
        return Encoded(list(encode_images(items, self.template.model, self._features)))

    def _new_classifier(self, name: str, deletion: Future[None] | None) -> Classifier:
        # Or an earlier stream of this name could still delete the new one's file.
        wait([deletion] if deletion else [])
        remove_drafts(self._folder.file_for(name))
        like = self.template
        return Classifier(like.classes, like.method_name, like.model, seed=like.seed, **dict(like.options))

    def _save_now_and_then(self) -> None:
        while not self._stopping.wait(self._save_seconds):
            for failure in self._save_all(Stream.save):
                self._warn(failure)

    def _save_all(self, save: Callable[[Stream], Future[Any]]) -> list[str]:
        with self._lock:
            jobs = {name: save(stream) for name, stream in self._streams.items()}
        errors = ((name, job.exception()) for name, job in jobs.items())
        failures = [f"cannot save the stream {name}: {brief(error)}" for name, error in errors if error]
        self.failed_saves += len(failures)
        return failures


def _given(classifier: Classifier) -> Classifier:
    return classifier
