"""A loaded, frozen CLIP model."""

import copy
import hashlib
from typing import Any

import torch
from open_clip.layers import QuickGELU
from torch import Tensor

from sealegs.batch import EMBEDDING, Feature
from sealegs.cache import Cache
from sealegs.errors import SealegsError
from sealegs.model.backbones import BACKBONES
from sealegs.model.image import ImageEncoder, choose_precision
from sealegs.model.text import TextEncoder

_SAMPLES_PER_TENSOR = 256
# A JPEG's own reduction is a rough one, so the last of the way is left to the model's resampling.
_LEAST_DECODED_SCALE = 1.5


class Model:
    """Both encoders of one model. Nothing changes it, so any number of classifiers can share it."""

    def __init__(
        self,
        name: str,
        network: Any,
        tokenizer: Any,
        device: torch.device,
        precision: str,
        cache: Cache | None,
    ) -> None:
        if not hasattr(network, "visual") or not hasattr(network, "logit_scale"):
            raise SealegsError(f"the model {name!r} does not match images to text")
        self.name = name
        self.network = network.eval().requires_grad_(False)
        self.device: torch.device = network.logit_scale.device
        """The methods run here. `image.device` differs from it on a Mac."""
        self.logit_scale = float(network.logit_scale.exp())
        self.fingerprint = _fingerprint(network)
        self.precision_asked = precision
        self.precision = choose_precision(precision, network.visual, device, self.fingerprint)
        self.cache_key = f"{self.fingerprint}-{_checksum(network)}"
        self.cache = cache
        self.text = TextEncoder(name, network, tokenizer, cache, self.cache_key)
        self.dimensions = self.text.dimensions
        self.image = ImageEncoder(network, self.precision, device, cache, self.cache_key)
        embedding = Feature(
            self.image.crop,
            self.image.embed,
            "the centre crop",
            self.dimensions,
            self.least_side(max(self.image.size)),
            thread_safe=True,
        )
        self.embedding_features = {EMBEDDING: embedding}

    @property
    def description(self) -> str:
        return f"{self.name} on {self.image.device} in {self.precision}"

    def with_cache(self, cache: Cache | None) -> "Model":
        """Give a model that shares these encoders, and keeps its embeddings in another cache."""
        if repr(cache) == repr(self.cache):
            return self
        twin = copy.copy(self)
        twin.cache, twin.text = cache, copy.copy(self.text)
        twin.text.cache = cache
        return twin

    def least_side(self, crop_side: int) -> int | None:
        """Say how small a JPEG may be decoded. Asking for fp32 asks for open_clip's own pixels too."""
        return None if self.precision_asked == "fp32" else round(_LEAST_DECODED_SCALE * crop_side)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, device={str(self.image.device)!r}, precision={self.precision!r})"

    def probabilities(self, image_embeddings: Tensor, class_embeddings: Tensor) -> Tensor:
        return self.logits(image_embeddings, class_embeddings).softmax(dim=1)

    def logits(self, image_embeddings: Tensor, class_embeddings: Tensor) -> Tensor:
        return self.logit_scale * image_embeddings @ class_embeddings.T

    def check_made(self, what: str, name: str, fingerprint: str | None) -> None:
        """Refuse `what` unless the model that it records is this one."""
        if fingerprint is None and name in BACKBONES:
            fingerprint = BACKBONES[name].fingerprint
        if fingerprint == self.fingerprint or (fingerprint is None and name == self.name):
            return
        other = "whose weights differ from the ones loaded" if name == self.name else f"not {self.name!r}"
        raise SealegsError(f"{what} was made by the model {name!r}, {other}; choose the model that made it")


def _checksum(network: Any) -> str:
    """This covers every weight. The fingerprint's sample would miss an edit to one word's vector."""
    tensors = (tensor for tensor in network.state_dict().values() if tensor.dtype == torch.float32)
    # Sums of integers are exact in any order, and far quicker than a hash.
    sums = torch.stack([tensor.view(torch.int32).sum(dtype=torch.int32) for tensor in tensors])
    return hashlib.sha256(repr(sorted(sums.tolist())).encode()).hexdigest()[:16]


def _fingerprint(network: Any) -> str:
    """Identify the weights, whatever name or folder they were loaded from.

    Stored files hold this value, so its recipe must not change. It leaves out the names and the order
    of the tensors, which differ between open_clip's classes. The activation counts: the same weights
    give other embeddings with the wrong one.
    """
    digests = []
    for parameter in network.parameters():
        values = parameter.flatten()
        sample = values[:: max(1, len(values) // _SAMPLES_PER_TENSOR) | 1]
        digests.append(hashlib.sha256(sample.cpu().numpy().astype("<f4").tobytes()).digest())
    quick_gelu = any(isinstance(module, QuickGELU) for module in network.modules())
    return hashlib.sha256(b"".join(sorted(digests)) + bytes([quick_gelu])).hexdigest()[:16]
