"""Ray Data as one more way to encode and to label. No code outside this package knows Ray."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from sealegs.batch import Feature
from sealegs.cache import choose_cache
from sealegs.classifier import Classifier
from sealegs.cluster.jobs import Encoding, Labelling, Setup, features_of, portions, shards_of, unseen_error
from sealegs.cluster.session import Session, Workers, ray_session
from sealegs.errors import SealegsError
from sealegs.extras import require_extra
from sealegs.inputs.encoder import encode, warm_up
from sealegs.inputs.source import Source
from sealegs.model.clip import Model
from sealegs.result import Result
from sealegs.rows import Chunk

# Ray Data cannot stream from the driver, so features go out in waves. Workers start anew for each.
_WAVE_BYTES = 2**30


@contextmanager
def ray_cluster(
    address: str | None = None, *, workers: int | None = None, device: str = "auto"
) -> Iterator["Cluster"]:
    """Start or join Ray for the length of a `with` block, as `--ray` does. Pass what it gives as `cluster=`.

    Args:
        address: "auto" or "HOST:PORT". The default is $RAY_ADDRESS, or else a Ray of its own on loopback.
        workers: By default, there are enough to fill the cluster.
        device: "auto" uses the cluster's GPUs if it has any, "cuda" insists on them, and "cpu" leaves them.

    Raises:
        SealegsError: The `ray` extra is not installed, or Ray cannot be started or joined.

    Example:
        >>> with ray_cluster() as cluster:
        ...     result = classifier.fit_predict(Folder("photos"), cluster=cluster)
    """
    require_extra("ray", "Ray")
    if device not in ("auto", "cpu", "cuda"):
        raise SealegsError("Ray gives each worker its GPU, so the device must be auto, cpu or cuda")
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address.startswith(("ray://", "http")):
        raise SealegsError(f"run sealegs on a node of the cluster, with auto or HOST:PORT, not {address}")
    with ray_session(None if address == "local" else address) as session:
        yield Cluster(session, session.workers(device, workers), device)


def check_shardable(classifier: Classifier) -> None:
    if classifier.method.rows_together > 1:
        raise SealegsError(
            f"{classifier.method_name} with these options labels images jointly, which Ray cannot do; "
            "run sealegs embed --ray, and classify its file without --ray"
        )


@dataclass
class Cluster:
    session: Session
    workers: Workers
    device: str
    encoders: set[str] = field(default_factory=set)
    """This describes each model that encoded a shard of the last source."""
    skipped: Counter[str] = field(default_factory=Counter)
    """This counts the files that the last source passed over, which only its readers may know."""

    def embed(self, source: Source, model: Model, second_encoder: str | None) -> Iterator[Chunk]:
        return self._encode(source, model, partial(Model.features_with, second=second_encoder))

    def encode_for(self, classifier: Classifier, source: Source) -> Iterator[Chunk]:
        check_shardable(classifier)
        # Asking a method for its features builds it, for which each worker would load the text tower.
        if classifier.features == classifier.model.features_with():
            return self.embed(source, classifier.model, None)
        features = partial(features_of, classifier.method_name, dict(classifier.options), classifier.seed)
        return self._encode(source, classifier.model, features)

    def label(self, classifier: Classifier, chunks: Iterable[Chunk]) -> Iterator[Result]:
        workers, threads = self.workers, torch.get_num_threads()
        if not workers.gpus:
            # A product's rounding depends on the number of threads, so these workers take this process's.
            threads = min(threads, max(self.session.node_cores))
            count = sum(cores // threads for cores in self.session.node_cores)
            workers = replace(workers, count=min(count, workers.count), cores=threads)
        with tempfile.TemporaryDirectory() as folder:
            classifier.save(file := Path(folder, "state"))
            job = Labelling(self._setup(classifier.model, threads), classifier.method_name, file.read_bytes())
        for wave in _waves(chunks):
            yield from self.session.map(job, wave, workers)

    def _encode(
        self, source: Source, model: Model, features: Callable[[Model], Mapping[str, Feature]]
    ) -> Iterator[Chunk]:
        self.encoders, self.skipped = set(), Counter(source.skipped)
        if not source.has_images:
            yield from encode(source, model, features(model))
            return
        model = model.with_cache(choose_cache(source.cache, model.cache))
        if model.cache and "int8" in model.precision and not self.workers.gpus:
            # Workers that share this cache then find the converted encoder, and load no weights.
            warm_up(features(model))
        job = Encoding(self._setup(model, max(int(self.workers.cores), 1)), features)
        split = None if source.has_files else partial(shards_of, Path.cwd())
        for shard in self.session.map(job, portions(source, self.workers.count), self.workers, split):
            if seen_here := next(filter(os.path.lexists, shard.unseen), None):
                raise unseen_error(seen_here)
            self.encoders.add(shard.encoder)
            self.skipped.update(shard.skipped)
            if len(shard.chunk):
                yield shard.chunk

    def _setup(self, model: Model, threads: int) -> Setup:
        # Each node has its own default folder.
        cache = bool(model.cache) if not model.cache or model.cache.is_default else model.cache.folder
        device = self.device if self.workers.gpus else "cpu"
        return Setup(Path.cwd(), model.name, model.fingerprint, device, model.precision_asked, cache, threads)


def _waves(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    wave: list[Chunk] = []
    size = 0
    for chunk in chunks:
        wave.append(chunk)
        if (size := size + sum(tensor.nbytes for tensor in chunk.batch.tensors.values())) >= _WAVE_BYTES:
            yield wave
            wave, size = [], 0
    if wave:
        yield wave
