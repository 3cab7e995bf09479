"""`embed` and `classify` on a cluster, with the results of a single process."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from sealegs.batch import Feature
from sealegs.classifier import Classifier
from sealegs.cluster.jobs import Encoding, Labelling, Setup, features_of_method
from sealegs.cluster.session import Session, Workers
from sealegs.cluster.shards import pieces, shards_of, unseen_error
from sealegs.errors import SealegsError
from sealegs.inputs.images import ImageSource
from sealegs.inputs.rows import Rows, in_growing_runs
from sealegs.inputs.source import Source
from sealegs.inputs.spool import spooled
from sealegs.model.clip import Model
from sealegs.progress import Progress, reporting
from sealegs.result import Result

# Ray Data cannot stream from the driver, so features go out in waves. Workers start anew for each.
_WAVE_BYTES = 2**30


def check_shardable(classifier: Classifier) -> None:
    if classifier.method.rows_together > 1:
        raise SealegsError(
            f"{classifier.method_name} with these options labels images jointly, which Ray cannot do; "
            "run sealegs embed --ray, and classify its file without --ray"
        )


@dataclass
class Cluster:
    session: Session
    model: Model
    device: str
    precision: str
    cache: Path | bool
    worker_count: int | None
    encoders: set[str] = field(default_factory=set)
    """The description of each model that encoded a shard."""

    def workers(self) -> Workers:
        return self.session.workers(self.device, self.worker_count)

    def encode(self, source: Source, features: Callable[[Model], Mapping[str, Feature]]) -> Iterator[Rows]:
        if not isinstance(source, ImageSource):
            yield from source.read(self.model, features(self.model))
            return
        workers = self.workers()
        job = Encoding(self._setup(workers, max(int(workers.cores), 1)), features)
        split = None if source.loose else partial(shards_of, Path.cwd())
        for shard in self.session.run(pieces(source, workers.count), job, workers, split):
            if seen_here := next(filter(os.path.lexists, shard.unseen), None):
                raise unseen_error(seen_here)
            self.encoders.add(shard.encoder)
            source.skipped = Counter(source.skipped) + Counter(shard.skipped)
            if source.cache:
                source.cache.reused += shard.reused
            if len(shard.rows):
                yield shard.rows

    def classify(
        self, classifier: Classifier, source: Source, progress: Progress, *, learn: bool
    ) -> Iterator[Result]:
        """As `iter_fit_predict`, or without `learn` as `iter_predict`."""
        features = partial(
            features_of_method, classifier.method_name, classifier.seed, dict(classifier.options)
        )
        with spooled(reporting(self.encode(source, features), progress, "Encoding", source.size)) as spool:
            # The runs are cut as a single process cuts them: a product's rounding depends on its size.
            if learn and classifier.learner:
                classifier.learner.fit(spool, classifier.seed, progress)
                runs = spool.in_input_order()
            else:
                runs = in_growing_runs(spool.in_input_order())
            yield from reporting(self._label(classifier, runs), progress, "Labelling", spool.size)

    def _label(self, classifier: Classifier, runs: Iterable[Rows]) -> Iterator[Result]:
        workers, threads = self.workers(), torch.get_num_threads()
        if not workers.gpus:
            # It depends on the number of threads too, so these workers take this process's.
            threads = min(threads, max(self.session.node_cores))
            count = sum(cores // threads for cores in self.session.node_cores)
            workers = replace(workers, count=min(count, workers.count), cores=threads)
        with tempfile.TemporaryDirectory() as folder:
            classifier.save(file := Path(folder, "state"))
            job = Labelling(self._setup(workers, threads), classifier.method_name, file.read_bytes())
        for wave in _waves(runs):
            yield from self.session.run(wave, job, workers)

    def _setup(self, workers: Workers, threads: int) -> Setup:
        device = self.device if workers.gpus else "cpu"
        return Setup(
            Path.cwd(), self.model.name, self.model.fingerprint, device, self.precision, self.cache, threads
        )


def _waves(runs: Iterable[Rows]) -> Iterator[list[Rows]]:
    wave: list[Rows] = []
    size = 0
    for rows in runs:
        wave.append(rows)
        if (size := size + sum(tensor.nbytes for tensor in rows.batch.tensors.values())) >= _WAVE_BYTES:
            yield wave
            wave, size = [], 0
    if wave:
        yield wave
