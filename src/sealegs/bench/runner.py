"""Runs a method over a stream and scores it. The labels stay here."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sealegs.batch import EMBEDDING
from sealegs.bench.features import StreamSource
from sealegs.bench.memory import PeakMemory
from sealegs.bench.protocol import describe, environment
from sealegs.bench.records import Outcome, Protocol, Record, Scores, read_json, write_json
from sealegs.bench.streams import Indices, Stream
from sealegs.classifier import Classifier
from sealegs.errors import SealegsError
from sealegs.methods import find_method
from sealegs.model.clip import Model
from sealegs.model.loading import load_model
from sealegs.rows import Progress
from sealegs.scoring import metrics

CALLS = ("step", "fit_predict")
SECONDS_BETWEEN_SAVES = 60.0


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
        classifier = self._classifier(stream.set.classes, contender, model)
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
        self._follow(classifier, source, call, outcome, unfinished)
        record = Record(
            protocol=protocol,
            environment=environment(stream),
            classes=list(stream.set.classes),
            scores=_score_whole(stream, outcome),
            parts=_score_parts(stream, outcome),
            encode_seconds=encode_seconds,
            dropped_updates=classifier.dropped_updates,
            outcome=outcome,
        )
        write_json(path, record)
        unfinished.clear()
        return record

    def _follow(
        self, classifier: Classifier, source: StreamSource, call: str, so_far: Outcome, saved: "_Unfinished"
    ) -> None:
        if call == "step":
            resume = bool(so_far.predictions)
            results = classifier.iter_step(source, flush=True, resume=resume, progress=self.progress)
        else:
            results = classifier.iter_fit_predict(source, progress=self.progress)
        memory, clock = PeakMemory(classifier.model.image_device), time.perf_counter()

        def note_cost() -> None:
            so_far.method_seconds += time.perf_counter() - clock
            if (peak := memory.gigabytes()) is not None:
                so_far.peak_gigabytes = max(peak, so_far.peak_gigabytes or 0)

        for result in results:
            so_far.predictions += result.indices.tolist()
            so_far.confidences += result.confidences.astype(float).round(6).tolist()
            so_far.zero_shot_predictions += result.zero_shot_indices.tolist()
            if call == "step" and time.perf_counter() - clock >= SECONDS_BETWEEN_SAVES:
                note_cost()
                saved.save(classifier, so_far)
                clock = time.perf_counter()
        note_cost()

    def _classifier(self, classes: tuple[str, ...], contender: Contender, model: str) -> Classifier:
        # Without this check, a setting named seed would reach Classifier as one of its own keywords.
        find_method(contender.method).options_type.parse(contender.method, contender.settings)
        with _ignoring_twins():
            return Classifier(
                classes, contender.method, self.model(model), seed=self.seed, **contender.settings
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


def _score_whole(stream: Stream, outcome: Outcome) -> Scores:
    if (scores := _score(stream, outcome, np.arange(len(stream)))) is None:
        raise SealegsError(f"no image of {stream.set.name} could be read")
    return scores


def _score_parts(stream: Stream, outcome: Outcome) -> dict[str, Scores]:
    places = {} if stream.rare is None else {"rare frames": stream.rare}
    if len(stream.parts) > 1:
        end = 0
        for number, (part, rows) in enumerate(stream.parts, start=1):
            places[f"{number}. {part.corruption}"] = np.arange(end, end := end + len(rows))
    return {name: scores for name, each in places.items() if (scores := _score(stream, outcome, each))}


def _score(stream: Stream, outcome: Outcome, places: Indices) -> Scores | None:
    """Unreadable images are left out, for the method and for zero-shot alike."""
    predictions = np.array(outcome.predictions)
    if not len(places := places[predictions[places] >= 0]):
        return None
    labels = stream.labels[places]
    hits, baseline = predictions[places] == labels, np.array(outcome.zero_shot_predictions)[places] == labels
    low, high = metrics.gain_interval([(hits, baseline)])
    return Scores(
        images=len(places),
        accuracy=metrics.accuracy(hits),
        class_mean=metrics.class_mean(hits, labels),
        zero_shot=metrics.accuracy(baseline),
        zero_shot_class_mean=metrics.class_mean(baseline, labels),
        gain_low=low,
        gain_high=high,
        calibration_error=metrics.calibration_error(hits, np.array(outcome.confidences)[places]),
    )
