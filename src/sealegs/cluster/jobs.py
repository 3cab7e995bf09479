"""What travels to a Ray worker: shards of a source, and the jobs that are done on them.

A job is sent to each worker once, and is called there to give the function that does the work.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from sealegs.batch import Feature
from sealegs.classifier import Classifier
from sealegs.errors import SealegsError
from sealegs.inputs.encoder import encode
from sealegs.inputs.source import Images, Item, Source
from sealegs.methods import find_method
from sealegs.model.backbones import RecordedModel
from sealegs.model.clip import Model
from sealegs.model.loading import load_model
from sealegs.result import Result
from sealegs.rows import Chunk

_LEAST_FILES, _MOST_FILES = 8, 1024
_SHARDS_A_WORKER = 16
_MEMBERS, _MEMBER_BYTES = 256, 16 * 2**20


@dataclass(frozen=True)
class Shard:
    """Consecutive items. Files travel by name, and an archive's members as bytes."""

    items: list[Item]
    skipped: Mapping[str, int] = field(default_factory=dict)
    """This counts the other files that the archive turned out to hold when it was read."""


def portions(source: Source, workers: int) -> Iterator[Shard | Source]:
    """Cut loose files into shards. Each archive stays whole, for `shards_of` to read on the cluster."""
    size = min(max((source.size or 0) // (_SHARDS_A_WORKER * workers), _LEAST_FILES), _MOST_FILES)
    for part in source.parts():
        if part.has_files:
            items = part.items()
            while some := list(islice(items, size)):
                yield Shard(some)
        else:
            yield part


def shards_of(folder: Path, portion: Shard | Source) -> Iterator[Shard]:
    """An archive is read once, from its start, and its images are shared out as they come."""
    if isinstance(portion, Shard):
        yield portion
        return
    _enter(folder)
    for container in portion.containers:
        if not os.path.lexists(container):
            raise unseen_error(container)
    known, items, size = Counter(portion.skipped), [], 0
    for item in map(Item.detached, portion.items()):
        items.append(item)
        with suppress(SealegsError):
            size += (
                len(content)
                if not (item.file or item.frame) and isinstance(content := item.load(), bytes)
                else 0
            )
        if len(items) == _MEMBERS or size >= _MEMBER_BYTES:
            yield Shard(items)
            items, size = [], 0
    yield Shard(items, Counter(portion.skipped) - known)


def unseen_error(file: Path) -> SealegsError:
    """Without this, a node with no mount would fail its rows, and the run would end as if all were well."""
    return SealegsError(f"a Ray worker cannot see {file}; every node needs the images at the same path")


def _enter(folder: Path) -> None:
    """Work in the driver's folder, where relative paths and a method's module start from."""
    with suppress(OSError):
        os.chdir(folder)


@dataclass(frozen=True)
class Setup:
    folder: Path
    model: str
    fingerprint: str
    device: str
    precision: str
    cache: Path | bool
    threads: int

    def load(self) -> Model:
        _enter(self.folder)
        torch.set_num_threads(self.threads)
        # What Ray calls a GPU may be Apple's, or a card beside a build of torch that has no CUDA.
        device = "cpu" if self.device == "auto" and not torch.cuda.is_available() else self.device
        model = load_model(self.model, device=device, precision=self.precision, cache=self.cache)
        model.check_made(RecordedModel("this run", self.model, self.fingerprint))
        return model


@dataclass(frozen=True)
class EncodedShard:
    chunk: Chunk
    skipped: Mapping[str, int]
    encoder: str
    unseen: list[Path]
    """These files were not there, for this worker."""


@dataclass(frozen=True)
class Encoding:
    setup: Setup
    features: Callable[[Model], Mapping[str, Feature]]

    def __call__(self) -> Callable[[Shard], EncodedShard]:
        model = self.setup.load()
        features = self.features(model)

        def encode_shard(shard: Shard) -> EncodedShard:
            chunk = Chunk.join(list(encode(Images(shard.items), model, features)))
            failed = (item for item, row in zip(shard.items, chunk.rows, strict=True) if row.error)
            files = (item.frame.clip if item.frame else item.file for item in failed)
            unseen = [file for file in files if file and not os.path.lexists(file)]
            return EncodedShard(chunk, shard.skipped, model.description, unseen)

        return encode_shard


@dataclass(frozen=True)
class Labelling:
    setup: Setup
    method: str
    state: bytes

    def __call__(self) -> Callable[[Chunk], Result]:
        model = self.setup.load()
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "state")).write_bytes(self.state)
            return Classifier.load(file, model, method=self.method).labeller.label


def features_of(method: str, options: dict[str, Any], seed: int, model: Model) -> Mapping[str, Feature]:
    method_type = find_method(method)
    return method_type.features_for(model, method_type.options_type.parse(method, options), seed)
