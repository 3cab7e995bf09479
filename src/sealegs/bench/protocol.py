"""Describing a run fully enough to repeat it."""

import hashlib
import os
import platform
from importlib.metadata import version
from pathlib import Path

import torch

from sealegs.bench.records import Protocol
from sealegs.bench.revisions import method_digest
from sealegs.bench.streams import Stream
from sealegs.classifier import Classifier
from sealegs.inputs.embeddings import EmbeddingFile
from sealegs.methods.parts.method import LearningMethod
from sealegs.model.devices import device_name

_PACKAGES = ("sealegs", "torch", "torchvision", "open_clip_torch", "numpy", "pillow")


def describe(stream: Stream, classifier: Classifier, call: str) -> Protocol:
    method = classifier.method
    return Protocol(
        set=stream.set.name,
        corruptions=[str(part.corruption) for part, _ in stream.parts if part.corruption],
        stream=stream.kind,
        order=stream.order,
        images=len(stream),
        data_digest=_data_digest(stream),
        seed=classifier.seed,
        method=classifier.method_name,
        method_digest=method_digest(type(method), has_twin_classes=classifier.labeller.has_twin_classes),
        options=classifier.options.model_dump(mode="json"),
        prompts=list(classifier.options.fixed_templates()),
        views=[feature.recipe or name for name, feature in method.features().items()],
        call=call,
        batch=method.batch_size if isinstance(method, LearningMethod) else None,
        model=classifier.model.name,
        weights=classifier.model.fingerprint,
        device=device_name(classifier.model.image_device),
    )


def environment(stream: Stream) -> dict[str, str]:
    corrupts = stream.set.corruption and not stream.set.already_corrupted
    packages = [*_PACKAGES, "imagecorruptions-imaug"] if corrupts else _PACKAGES
    return {
        **{package: version(package) for package in packages},
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "threads": str(torch.get_num_threads()),
        "precision": "fp32",
    }


def _data_digest(stream: Stream) -> str:
    digest = hashlib.sha256(repr((stream.set.classes, stream.labels.tolist())).encode())
    digest.update(repr(None if stream.rare is None else stream.rare.tolist()).encode())
    if stream.learned:
        digest.update(_data_digest(stream.learned).encode())
    if stream.needle is not None:
        digest.update(repr(stream.needle).encode())
    for part, rows in stream.parts:
        if isinstance(part.content, EmbeddingFile):
            digest.update(_file_identity(part.content.path) + repr(rows.tolist()).encode())
        else:
            for row in rows:
                digest.update(_file_identity(part.content[row]))
    return digest.hexdigest()[:16]


def _file_identity(file: Path) -> bytes:
    """Stored runs are named by this, so its recipe must not change. A file that is gone has one too."""
    stamp = (file.stat().st_size, file.stat().st_mtime_ns) if file.exists() else None
    return os.fsencode(os.path.realpath(file)) + repr(stamp).encode()
