"""What a Ray worker does. Each of these is sent to it once, and called there to start it."""

import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from sealegs.batch import Feature
from sealegs.classifier import Classifier
from sealegs.cluster.shards import Shard, enter
from sealegs.inputs.cache import Cache
from sealegs.inputs.encoding import encode_images
from sealegs.inputs.rows import Rows
from sealegs.model.clip import Model
from sealegs.model.loading import load_model
from sealegs.result import Result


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
        enter(self.folder)
        torch.set_num_threads(self.threads)
        # What Ray calls a GPU may be Apple's, or a card beside a build of torch that has no CUDA.
        device = "cpu" if self.device == "auto" and not torch.cuda.is_available() else self.device
        model = load_model(self.model, device=device, precision=self.precision, cache=self.cache)
        model.check_made("this run", self.model, self.fingerprint)
        return model


@dataclass(frozen=True)
class EncodedShard:
    rows: Rows
    reused: int
    skipped: Mapping[str, int]
    encoder: str
    unseen: list[str | os.PathLike[str]]
    """The files that were not there, for this worker."""


@dataclass(frozen=True)
class Encoding:
    setup: Setup
    features: Callable[[Model], Mapping[str, Feature]]

    def __call__(self) -> Callable[[Shard], EncodedShard]:
        model = self.setup.load()
        features = self.features(model)

        def encode(shard: Shard) -> EncodedShard:
            cache = Cache.chosen(self.setup.cache)
            rows = Rows.join(list(encode_images(shard.items, model, features, cache)))
            failed = (item.file for item, error in zip(shard.items, rows.errors, strict=True) if error)
            unseen = [file for file in failed if file and not os.path.lexists(file)]
            return EncodedShard(rows, cache.reused if cache else 0, shard.skipped, model.description, unseen)

        return encode


@dataclass(frozen=True)
class Labelling:
    setup: Setup
    method: str
    state: bytes

    def __call__(self) -> Callable[[Rows], Result]:
        model = self.setup.load()
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "state")).write_bytes(self.state)
            return Classifier.load(file, model, method=self.method).labeller.label


def features_of_method(
    method: str, seed: int, options: dict[str, Any], model: Model
) -> Mapping[str, Feature]:
    """They do not depend on the classes, and two are quick to encode."""
    return Classifier(("cat", "dog"), method, model, seed=seed, **options).method.features()
