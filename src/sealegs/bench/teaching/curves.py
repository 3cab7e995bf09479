"""The protocol: every image is seen unlabelled, answers come from one half, and the other half is scored."""

import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from sealegs.bench.features import StreamSource
from sealegs.bench.runner import Contender, Runner
from sealegs.bench.sets import LabelledSet
from sealegs.bench.streams import Indices, Stream, draw_stream
from sealegs.bench.teaching.baselines import logistic_regression, proker
from sealegs.classifier import Classifier
from sealegs.errors import SealegsError, WeakMatchWarning
from sealegs.inputs.embeddings import Encoded
from sealegs.inputs.encoder import encode
from sealegs.rows import Chunk, Row, reporting
from sealegs.run import check_teachable

ZERO_SHOT, RANDOM, CHOSEN = "zero-shot", "random images", "chosen images"
BASELINES = {"logistic regression": logistic_regression, "ProKeR": proker}

_LEAST_IMAGES = 4


@dataclass(frozen=True)
class Plan:
    answers_a_class: Sequence[float]
    draws: int
    limit: int | None
    wrong: float
    """This share of the answers names another class, drawn at random."""


@dataclass(frozen=True)
class Curves:
    set: str
    model: str
    classes: int
    images: int
    answers: list[int]
    """This has the number of answers at each point. Where the half ran out, it is the whole half."""
    accuracies: dict[str, NDArray[np.float64]]
    """For each line, this has a row for each draw and a column for each point."""


def measure(runner: Runner, labelled: LabelledSet, contender: Contender, model: str, plan: Plan) -> Curves:
    streams = [
        draw_stream(labelled, "shuffled", runner.seed + draw, plan.limit) for draw in range(plan.draws)
    ]
    template = runner.classifier(streams[0], contender, model)
    check_teachable(template)
    if (images := len(streams[0])) < _LEAST_IMAGES:
        raise SealegsError(f"{labelled.name} has too few images to halve")
    counts = [min(round(each * len(labelled.classes)), images // 2) for each in plan.answers_a_class]
    found = defaultdict(list)
    with warnings.catch_warnings(action="ignore", category=WeakMatchWarning):
        for number, stream in enumerate(streams):
            draw = _Draw(
                template.clone(), stream, runner, plan.wrong, np.random.default_rng([runner.seed, number])
            )
            for line, points in draw.lines(counts):
                found[line].append(points)
    accuracies = {line: _of_the_best_setting(np.array(draws)) for line, draws in found.items()}
    return Curves(labelled.name, template.model.name, len(labelled.classes), images, counts, accuracies)


def _of_the_best_setting(found: NDArray[np.float64]) -> NDArray[np.float64]:
    """At each point a baseline gets the setting that did best on the scored images, which favours it."""
    best = found.mean(axis=0).argmax(axis=1)
    return found[:, np.arange(len(best)), best]


class _Draw:
    def __init__(
        self,
        classifier: Classifier,
        stream: Stream,
        runner: Runner,
        wrong: float,
        random: np.random.Generator,
    ) -> None:
        source = StreamSource(stream, runner.folder, runner.seed)
        chunks = encode(source, classifier.model, classifier.features)
        whole = Chunk.join(
            list(reporting(chunks, runner.progress, f"Reading {stream.set.name}", source.size))
        )
        if failed := [row.error for row in whole.rows if row.error]:
            raise SealegsError(f"an image of {stream.set.name} cannot be read: {failed[0]}")
        self._classifier, self._images, self._labels = classifier, whole.batch, stream.labels
        self._pool, self._scored = np.split(np.arange(len(stream)), [len(stream) // 2])
        classes = len(classifier.classes)
        slips = random.permutation(len(self._pool)) < wrong * len(self._pool)
        self._given = (self._labels[self._pool] + slips * random.integers(1, classes, len(slips))) % classes
        classifier.fit(self._source(np.arange(len(stream))))

    def lines(self, counts: Sequence[int]) -> Iterator[tuple[str, list[list[float]]]]:
        """Yield each line's accuracy at each count, for each of its settings."""
        unlabelled = self._classifier.predict(self._source(self._scored))
        zero_shot = [self._accuracy(unlabelled.zero_shot_indices)]
        yield ZERO_SHOT, [zero_shot] * len(counts)
        for line in (RANDOM, CHOSEN):
            yield line, [[accuracy] for accuracy in self._taught(counts, chosen=line == CHOSEN)]
        for line in BASELINES:
            points = {count: self._baseline(line, count) for count in {*counts} - {0}}
            none = [np.nan] * len(next(iter(points.values()), [0]))
            yield line, [points.get(count, none) for count in counts]

    def _taught(self, counts: Sequence[int], *, chosen: bool) -> Iterator[float]:
        """Each point's answers are the last one's, and more."""
        classifier, asked = self._classifier.copy(), 0
        for count in counts:
            rows = self._pool[asked:count]
            if chosen and count == len(self._pool):
                rows = self._pool
            elif chosen:
                rows = self._pool[classifier.suggest(self._source(self._pool), count - asked)]
            if count > asked:
                classifier.teach(self._source(rows), [classifier.classes[k].label for k in self._given[rows]])
            asked = count
            yield self._accuracy(classifier.predict(self._source(self._scored)).indices)

    def _baseline(self, line: str, count: int) -> list[float]:
        embeddings, labeller = self._images.embeddings, self._classifier.labeller
        texts = torch.zeros(len(labeller.classes), embeddings.shape[1])
        texts[labeller.class_of_column] = labeller.method.class_embeddings.cpu()
        given = torch.from_numpy(self._given[:count])
        settings = BASELINES[line](embeddings[self._scored], embeddings[:count], given, texts)
        return [self._accuracy(scores.argmax(dim=1).numpy()) for scores in settings]

    def _accuracy(self, given: Indices) -> float:
        return 100 * float(np.mean(given == self._labels[self._scored]))

    def _source(self, rows: Indices) -> Encoded:
        chunk = Chunk([Row(None)] * len(rows), self._images[torch.from_numpy(rows)])
        return Encoded(chunk, self._classifier.model, self._classifier.features)
