"""Describing a run fully enough to repeat it."""

import hashlib
import inspect
import platform
from importlib.metadata import version
from pathlib import Path

import torch

from sealegs.bench.features import file_identity
from sealegs.bench.records import Protocol
from sealegs.bench.streams import Stream
from sealegs.classifier import Classifier
from sealegs.inputs.embedding_file import EmbeddingFile
from sealegs.methods import parts
from sealegs.methods.parts.method import LearningMethod, Method
from sealegs.model.devices import device_name

_PACKAGES = ("sealegs", "torch", "torchvision", "open_clip_torch", "numpy", "pillow")


def describe(stream: Stream, classifier: Classifier, call: str) -> Protocol:
    """The classifier's own classes do not matter here."""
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
        method_digest=_source_digest(type(method)),
        options=classifier.options.model_dump(mode="json"),
        prompts=list(classifier.options.fixed_templates()),
        views=[feature.recipe or name for name, feature in method.features().items()],
        call=call,
        batch=method.batch_size if isinstance(method, LearningMethod) else None,
        model=classifier.model.name,
        weights=classifier.model.fingerprint,
        device=device_name(classifier.model.image.device),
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
    for part, rows in stream.parts:
        if isinstance(part.content, EmbeddingFile):
            digest.update(file_identity(part.content.path) + repr(rows.tolist()).encode())
        else:
            for row in rows:
                digest.update(file_identity(part.content[row]))
    return digest.hexdigest()[:16]


def _source_digest(method: type) -> str:
    own = (inspect.getsourcefile(base) for base in method.__mro__ if issubclass(base, Method))
    files = [*(Path(file) for file in own if file), *sorted(Path(parts.__file__).parent.glob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
