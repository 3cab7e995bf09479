"""One call's way from a source, through the encoder, to a classifier's method."""

import errno
import itertools
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sealegs.answers import Answers, check_answer_count
from sealegs.errors import SealegsError, check_count, count, quoted
from sealegs.inputs.encoder import encode
from sealegs.inputs.selection import Selection
from sealegs.inputs.source import Source
from sealegs.inputs.spellings import Spellings
from sealegs.inputs.spool import spooled
from sealegs.learner import Learner
from sealegs.methods import DEFAULT_METHOD
from sealegs.result import Result, warning_at_the_end
from sealegs.rows import Chunk, FileCounts, Progress, rechunk, reporting

if TYPE_CHECKING:
    from sealegs.classifier import Classifier
    from sealegs.cluster import Cluster

_LIVE_FRAMES = 4
# The first chunks are short, so that the first labels come soon.
_FIRST_CHUNKS, _LATER_CHUNKS = (4, 4, 8, 16, 32, 64, 128), 256
_CANDIDATES, _CANDIDATES_FOR_A_CHOICE = 4096, 4


@dataclass(frozen=True)
class Run:
    classifier: "Classifier"
    learner: Learner | None
    source: Source
    progress: Progress | None
    cluster: "Cluster | None"

    def chunks(self, stage: str = "Encoding") -> Iterator[Chunk]:
        classifier, source = self.classifier, self.source
        if self.cluster:
            chunks = self.cluster.encode_for(classifier, source)
        else:
            chunks = encode(source, classifier.model, classifier.features)
        return reporting(chunks, self.progress, stage, source.size)

    def fit(self) -> None:
        if self.learner:
            with spooled(self.chunks()) as spool:
                self.learner.fit(spool, self.classifier.seed, self.progress)
            _warn_of_failures(spool.counts, "images could not be read")

    def fit_predict(self) -> Iterator[Result]:
        if self.learner is None:
            yield from self.predict()
            return
        with spooled(self.chunks()) as spool:
            self.learner.fit(spool, self.classifier.seed, self.progress)
            results = self._label(spool.in_input_order())
            yield from reporting(results, self.progress, "Labelling", spool.counts.total)

    def step(self, *, flush: bool, resume: bool) -> Iterator[Result]:
        if self.learner is None:
            return self.predict()
        if not resume:
            self.learner.announce(self.source.size if flush else None)
        chunks = self.chunks("Labelling")
        return self._finished(self.learner.follow(chunks, self.classifier.labeller, flush=flush))

    def predict(self) -> Iterator[Result]:
        sizes = (_LIVE_FRAMES, ()) if self.source.is_live else (_LATER_CHUNKS, _FIRST_CHUNKS)
        if self.cluster is None:
            yield from self._label(rechunk(self.chunks("Labelling"), *sizes))
            return
        # The workers that encode hold every core, so they must finish before those that label can start.
        with spooled(self.chunks()) as spool:
            results = self._label(rechunk(spool.in_input_order(), *sizes))
            yield from reporting(results, self.progress, "Labelling", spool.counts.total)

    def answers(self, given: Iterable[str | None]) -> Answers:
        labels = Spellings(self.classifier.classes).labels_for(given)

        def check_lengths(images: int, *, so_far: bool = False) -> None:
            if images > len(labels) or (images < len(labels) and not so_far):
                found = "more images" if so_far else count(images, "image")
                raise SealegsError(f"there are {count(len(labels), 'label')} for {found}; give one for each")

        check_answer_count(len(labels))
        check_lengths(self.source.size or 0, so_far=self.source.size is None)
        chunks, files = [], FileCounts()
        for chunk in self.chunks("Encoding the answers"):
            chunks.append(chunk)
            files.add(chunk.rows)
            check_lengths(files.total, so_far=True)
        check_lengths(files.total)
        for row in (row for chunk in chunks for row in chunk.rows if row.error):
            if not files.read or row.error == os.strerror(errno.ENOENT):
                raise SealegsError(
                    f"cannot teach with {quoted(row.path) if row.path else 'an image'}: {row.error}"
                )
        _warn_of_failures(files, "answered images could not be read, and teach nothing")
        # Of two copies of one image, the one that was answered later must come later.
        order = self.source.order_given if isinstance(self.source, Selection) else range(len(labels))
        return Answers.of(Chunk.join(chunks).take(order), [labels[place] for place in order])

    def suggest(self, wanted: int) -> list[int]:
        """Only a random sample of a large source is encoded. It is another for each number of answers."""
        check_count(wanted)
        labeller = self.classifier.labeller
        random = np.random.default_rng([self.classifier.seed, len(labeller.answers)])
        room = max(_CANDIDATES, _CANDIDATES_FOR_A_CHOICE * wanted)
        # Each answer may take one image out of the sample.
        rows, chunk = self._sample(room + len(labeller.answers), random)
        candidates = labeller.unanswered(chunk)[:room]
        groups = candidates.tensor_split(math.ceil(len(candidates) / _CANDIDATES) or 1)
        each = math.ceil(wanted / len(groups))
        chosen = (group[labeller.suggest(chunk.batch[group], each)].tolist() for group in groups)
        turns = itertools.zip_longest(*chosen)
        return [rows[image] for turn in turns for image in turn if image is not None][:wanted]

    def _sample(self, size: int, random: np.random.Generator) -> tuple[list[int], Chunk]:
        """Give some readable images in a random order, after their rows' numbers."""
        source = self.source
        numbers: Iterable[int] = itertools.count()
        if not source.is_live:
            total = sum(1 for _ in source.items()) if source.size is None else source.size
            source = Selection(source, numbers := sorted(random.permutation(total)[:size].tolist()))
        with spooled(replace(self, source=source).chunks()) as spool:
            readable = [(n, row) for n, row in zip(numbers, spool.rows(), strict=False) if not row.error]
            images = random.permutation(len(readable))[:size]
            chunk = Chunk([readable[image][1] for image in images], spool.take(images))
        return [readable[image][0] for image in images], chunk

    def _label(self, chunks: Iterable[Chunk]) -> Iterator[Result]:
        classifier = self.classifier
        if (together := classifier.method.rows_together) > 1:
            chunks = rechunk(chunks, together)
        return self._finished(
            self.cluster.label(classifier, chunks) if self.cluster else map(classifier.labeller.label, chunks)
        )

    def _finished(self, pieces: Iterable[Result]) -> Iterator[Result]:
        return warning_at_the_end(replace(piece, has_times=self.source.has_times) for piece in pieces)


def check_teachable(classifier: "Classifier") -> None:
    if not classifier.can_be_taught:
        raise SealegsError(f"the method {classifier.method_name} cannot be taught; {DEFAULT_METHOD} can")


def _warn_of_failures(files: FileCounts, what: str) -> None:
    if files.failed:
        first = files.first_failures[0]
        cause = f"{first.path}: {first.error}" if first.path else first.error
        warnings.warn(f"{files.failed} of {files.total} {what}; first: {cause}", stacklevel=4)
