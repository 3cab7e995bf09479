"""Decoding and encoding on other threads, while the caller reads the next files or runs its method."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from sealegs.batch import Feature
from sealegs.errors import SealegsError, brief
from sealegs.inputs.decode import Loaded, decode, decoded
from sealegs.model import workers
from sealegs.model.clip import Model

Prepared: TypeAlias = dict[str, Tensor] | str
"""Or the cause of a failure."""
Outcome: TypeAlias = dict[str, NDArray[Any]] | str

# One batch travels while another is encoded.
_GPU_THREADS = 2


class Conveyor:
    """Features that are not thread-safe are computed at once, on the caller's thread."""

    def __init__(self, model: Model, features: Mapping[str, Feature]) -> None:
        self._features, self._device = features, model.image.device
        self._cores, on_cpu = workers.cores(), self._device.type == "cpu"
        self._decoding: deque[Future[Prepared]] = deque()
        self._decoders: Executor = _AtOnce()
        self._encoders: Executor = _AtOnce()
        self.batch_size = max(model.image.crops_at_a_time, self._cores if on_cpu else 1)
        self.batches_ahead = 0
        if all(feature.thread_safe for feature in features.values()):
            threads = {"cpu": self._cores, "cuda": _GPU_THREADS}.get(self._device.type, 1)
            self._decoders = workers.pool("decode", self._cores)
            self._encoders = workers.pool("encode", threads)
            self.batch_size = 1 if on_cpu else model.image.crops_at_a_time
            self.batches_ahead = 2 * threads

    def prepare(self, content: Loaded, names: Sequence[str]) -> Future[Prepared]:
        # Files wait as bytes until they are decoded, so few may wait.
        if len(self._decoding) >= 2 * self._cores:
            wait([self._decoding.popleft()])
        if not isinstance(content, bytes):
            # Copied now: a camera may write the next frame into the same array.
            try:
                image = decode(content)
            except Exception as error:  # Pillow's decoders raise many types for a damaged file
                return _AtOnce().submit(brief, error)
            content = image.copy() if image is content else image
        self._decoding.append(self._decoders.submit(self._prepare, content, names))
        return self._decoding[-1]

    def encode(self, images: Sequence[Future[Prepared]]) -> Future[list[Outcome]]:
        return self._encoders.submit(self._encode, images)

    def _prepare(self, content: bytes | Image, names: Sequence[str]) -> Prepared:
        wanted = {name: self._features[name] for name in names}
        if isinstance(content, Image):
            return {name: feature.prepare(content) for name, feature in wanted.items()}
        prepared: dict[str, Tensor] = {}
        # Each at its own scale, so that a feature is the same whichever others go with it.
        for side in {feature.least_side for feature in wanted.values()}:
            with decoded(content, side) as image:
                if isinstance(image, str):
                    return image
                prepared |= {name: f.prepare(image) for name, f in wanted.items() if f.least_side == side}
        return prepared

    def _encode(self, images: Sequence[Future[Prepared]]) -> list[Outcome]:
        prepared = [image.result() for image in images]
        results: list[Outcome] = [found if isinstance(found, str) else {} for found in prepared]
        for name, feature in self._features.items():
            pairs = zip(prepared, results, strict=True)
            if lacking := [(p[name], r) for p, r in pairs if isinstance(p, dict) and name in p]:
                with workers.own_stream(self._device):
                    encoded = feature.encode(torch.stack([tensor for tensor, _ in lacking])).detach().cpu()
                if not encoded.isfinite().all():
                    raise SealegsError(
                        "the model gave embeddings that are not finite: its weights are damaged, "
                        "or need precision fp32"
                    )
                for (_, result), array in zip(lacking, encoded.numpy(), strict=True):
                    assert isinstance(result, dict)
                    result[name] = array
        return results


class _AtOnce(Executor):
    def submit(self, job: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        done: Future[Any] = Future()
        done.set_result(job(*arguments, **keywords))
        return done
