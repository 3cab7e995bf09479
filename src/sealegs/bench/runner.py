"""Runs a method over a stream and scores it. The labels stay here."""

import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sealegs.batch import EMBEDDING
from sealegs.bench.features import StreamSource
from sealegs.bench.memory import PeakMemory
from sealegs.bench.protocol import describe, environment
from sealegs.bench.records import Outcome, Protocol, Record, read_json, write_json
from sealegs.bench.scores import count_needle, count_set_aside, score_parts, score_whole
from sealegs.bench.sets import NO_CLASS
from sealegs.bench.streams import Stream
from sealegs.classifier import Classifier
from sealegs.errors import WeakMatchWarning
from sealegs.methods import find_method
from sealegs.model.clip import Model
from sealegs.model.loading import load_model
from sealegs.rows import Progress

CALLS = ("step", "fit_predict")
SECONDS_BETWEEN_SAVES = 60.0
_SET_ASIDE = "set_aside"


@dataclass(frozen=True)
class Contender:
    method: str
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Runner:
    """Keeps everything under `folder`, so that the same runs asked for again go on where they stopped."""

    folder: Path
    seed: int = 0
    device: str | None = None
    progress: Progress | None = None
    announce: Callable[[Protocol], None] | None = None

    def __post_init__(self) -> None:
        self._model: tuple[str, Model] | None = None

    def model(self, name: str) -> Model:
        """Models run in fp32, as in the papers. A second one is not kept, as it would add to the peak."""
        if self._model is None or self._model[0] != name:
            self._model = None
            self._model = name, load_model(name, device=self.device, precision="fp32")
        return self._model[1]

    def needs_images(
        self, contender: Contender, model: str, stored: Set[str] = frozenset([EMBEDDING])
    ) -> bool:
        method = find_method(contender.method)
        options = method.options_type.parse(contender.method, contender.settings)
        return not method.features_for(self.model(model), options, self.seed).keys() <= stored

    def run(self, stream: Stream, contender: Contender, model: str, call: str = "step") -> Record:
        classifier = self.classifier(stream, contender, model)
        protocol = describe(stream, classifier, call)
        path = self.folder / "runs" / f"{protocol.key()}.json"
        if path.exists():
            return read_json(path, Record)
        if self.announce:
            self.announce(protocol)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = _Unfinished(path)
        outcome = unfinished.outcome()
        if done := len(outcome.predictions):
            classifier = Classifier.load(unfinished.state(done), self.model(model), method=contender.method)
        source = StreamSource(stream, self.folder, self.seed, done)
        encode_seconds = source.fill_cache(classifier.model, classifier.features, self.progress)
        # The run is scored against true labels, so a guess at its accuracy would only be noise.
        with warnings.catch_warnings(action="ignore", category=WeakMatchWarning):
            if stream.learned:
                self._learn(classifier, StreamSource(stream.learned, self.folder, self.seed), call)
            self._follow(classifier, source, "predict" if stream.learned else call, outcome, unfinished)
        record = Record(
            protocol=protocol,
            environment=environment(stream),
            classes=list(stream.set.classes),
            scores=score_whole(stream, outcome),
            parts=score_parts(stream, outcome),
            needle=count_needle(stream, outcome),
            set_aside=count_set_aside(stream, outcome) if protocol.options.get(_SET_ASIDE) else None,
            encode_seconds=encode_seconds,
            dropped_updates=classifier.dropped_updates,
            outcome=outcome,
        )
        write_json(path, record)
        unfinished.clear()
        return record

    def _learn(self, classifier: Classifier, source: StreamSource, call: str) -> None:
        if call == "step":
            deque(classifier.iter_step(source, flush=True, progress=self.progress), maxlen=0)
        else:
            classifier.fit(source, progress=self.progress)

    def _follow(
        self, classifier: Classifier, source: StreamSource, call: str, so_far: Outcome, saved: "_Unfinished"
    ) -> None:
        if call == "step":
            resume = bool(so_far.predictions)
            results = classifier.iter_step(source, flush=True, resume=resume, progress=self.progress)
        else:
            label = classifier.iter_predict if call == "predict" else classifier.iter_fit_predict
            results = label(source, progress=self.progress)
        memory, clock = PeakMemory(classifier.model.image_device), time.perf_counter()

        def note_cost() -> None:
            so_far.method_seconds += time.perf_counter() - clock
            if (peak := memory.gigabytes()) is not None:
                so_far.peak_gigabytes = max(peak, so_far.peak_gigabytes or 0)

        for result in results:
            so_far.set_aside += sorted(len(so_far.predictions) + row for row in result.strangers)
            so_far.predictions += result.likeliest.tolist()
            so_far.confidences += result.confidences.astype(float).round(6).tolist()
            so_far.zero_shot_predictions += result.zero_shot_indices.tolist()
            if call == "step" and time.perf_counter() - clock >= SECONDS_BETWEEN_SAVES:
                note_cost()
                saved.save(classifier, so_far)
                clock = time.perf_counter()
        note_cost()

    def classifier(self, stream: Stream, contender: Contender, model: str) -> Classifier:
        options_type, settings = find_method(contender.method).options_type, dict(contender.settings)
        # Without this check, a setting named seed would reach Classifier as one of its own keywords.
        options_type.parse(contender.method, settings)
        if _SET_ASIDE in options_type.model_fields:
            settings.setdefault(_SET_ASIDE, NO_CLASS in stream.labels)
        with _ignoring_twins():
            return Classifier(
                stream.set.classes, contender.method, self.model(model), seed=self.seed, **settings
            )


@contextmanager
def _ignoring_twins() -> Iterator[None]:
    """ImageNet has two pairs of classes with one name. Each of a hundred runs would say so."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the model cannot tell")
        yield


class _Unfinished:
    """The outcome so far, and the classifier's state under the number of images that it has seen."""

    def __init__(self, record: Path) -> None:
        self._record = record
        self._outcome = record.with_suffix(".unfinished")

    def outcome(self) -> Outcome:
        return read_json(self._outcome, Outcome) if self._outcome.exists() else Outcome()

    def state(self, done: int) -> Path:
        return self._record.with_suffix(f".{done}.safetensors")

    def save(self, classifier: Classifier, outcome: Outcome) -> None:
        # In this order, a kill at any point leaves an outcome whose state is there.
        classifier.save(state := self.state(len(outcome.predictions)))
        write_json(self._outcome, outcome)
        self._clear_states(keep=state)

    def clear(self) -> None:
        self._outcome.unlink(missing_ok=True)
        self._clear_states(keep=None)

    def _clear_states(self, keep: Path | None) -> None:
        for state in self._record.parent.glob(f"{self._record.stem}.*.safetensors"):
            if state != keep:
                state.unlink(missing_ok=True)
