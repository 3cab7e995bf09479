"""A frozen model that matches images to text, or several that are joined into one."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sealegs.batch import Feature, Maker, embedding_name
from sealegs.cache import Cache
from sealegs.errors import SealegsError
from sealegs.model.backbones import BACKBONES, JOIN, SECOND_ENCODERS, RecordedModel, names_in, short_name_of
from sealegs.model.devices import device_of_methods
from sealegs.model.image import ImageEncoder, ImageTower
from sealegs.model.second_encoder import feature_of, second_encoder
from sealegs.model.text import TextEncoder
from sealegs.model.weights import Weights


class Clip:
    """The image encoder and the text encoder of one set of weights."""

    def __init__(
        self, weights: Weights, votes: int, device: torch.device, precision: str, cache: Cache | None
    ) -> None:
        self.votes = votes
        """Its logits count this many times in a join's mean."""
        self.weights, self.name, summary = weights, weights.name, weights.summary
        self.short_name = short_name_of(summary.fingerprint)
        self.dimensions = len(summary.text_probe)
        tower = ImageTower(
            self.name,
            lambda: weights.loaded().network,
            summary.cache_key,
            summary.preprocessing,
            self.dimensions,
            summary.image_parameters,
            summary.int8_settings,
            self.short_name and BACKBONES[self.short_name].cpu_precision,
        )
        self.image = ImageEncoder(tower, precision, device, cache)
        self.text = TextEncoder(weights, device_of_methods(device))


class Model:
    """Nothing changes a model, so any number of classifiers can share it.

    A join's embeddings are its parts' side by side, and its logits are the mean of theirs. `seconds` names
    encoders that know no words, whose features only some methods use.
    """

    def __init__(
        self, parts: Sequence[Clip], seconds: Sequence[str], precision: str, cache: Cache | None
    ) -> None:
        self.parts, self.seconds, self.precision_asked, self.cache = parts, seconds, precision, cache
        self.image_device = parts[0].image.device
        self.device = device_of_methods(self.image_device)
        """The methods run here. `image_device` differs from it on a Mac."""
        names = (part.name if part.votes == 1 else f"{part.votes}*{part.name}" for part in parts)
        self.name = JOIN.join([*names, *seconds])
        self.fingerprint = JOIN.join([*(part.weights.summary.fingerprint for part in parts), *seconds])
        self.dimensions = sum(part.dimensions for part in parts)
        self.crops_at_a_time = min(part.image.crops_at_a_time for part in parts)
        self.maker = Maker(*map(JOIN.join, zip(*(part.image.maker for part in parts), strict=True)))
        self.embedding_features = {embedding_name(k): part.image.feature() for k, part in enumerate(parts)}
        self._second_encoders: dict[str, ImageEncoder] = {}
        encoders = [*(part.image for part in parts), *map(self._second_encoder, seconds)]
        self.precision = JOIN.join(dict.fromkeys(encoder.precision for encoder in encoders))
        mean_votes = sum(part.votes for part in parts) / len(parts)
        scales = [part.weights.summary.logit_scale * (part.votes / mean_votes) for part in parts]
        self._scales = torch.cat(
            [torch.full([part.dimensions], scale) for part, scale in zip(parts, scales, strict=True)]
        ).to(self.device)

    def __repr__(self) -> str:
        return f"Model({self.name!r}, device={str(self.image_device)!r}, precision={self.precision!r})"

    @property
    def description(self) -> str:
        return f"{self.name} on {self.image_device} in {self.precision}"

    @property
    def image(self) -> ImageEncoder:
        return self._only_part("encodes views of its own").image

    @property
    def text(self) -> TextEncoder:
        return self._only_part("learns a prompt").text

    @property
    def logit_scale(self) -> float:
        return self._only_part("scales the logits itself").weights.summary.logit_scale

    @property
    def network(self) -> Any:
        """open_clip's own module, which is loaded now if it was not yet."""
        return self._only_part("runs the network itself").weights.loaded().network

    def features_with(self, second: str | None = None) -> dict[str, Feature]:
        """Give the features of all its encoders, and of one more second encoder if that is named."""
        names = [*self.seconds, *([] if second is None else [second])]
        return {**self.embedding_features, **{name: feature_of(self._second_encoder(name)) for name in names}}

    def with_cache(self, cache: Cache | None) -> "Model":
        """Give a model that shares these encoders, and keeps its embeddings in another cache."""
        if repr(cache) == repr(self.cache):
            return self
        twin = copy.copy(self)
        twin.cache = cache
        return twin

    def probabilities(self, image_embeddings: Tensor, class_embeddings: Tensor) -> Tensor:
        return self.logits(image_embeddings, class_embeddings).softmax(dim=1)

    def logits(self, image_embeddings: Tensor, class_embeddings: Tensor) -> Tensor:
        return self._scales * image_embeddings @ class_embeddings.T

    def check_made(self, made: RecordedModel, *, seconds_too: bool = False) -> None:
        """Refuse a file unless the model that it records is this one.

        Second encoders count only if asked, since stored embeddings may have columns that nothing reads.
        """

        def compared(parts: list[str]) -> list[str]:
            return [part for part in parts if seconds_too or part not in SECOND_ENCODERS]

        what, name, fingerprint, _ = made
        recorded = fingerprint.split(JOIN) if fingerprint else names_in(name)
        recorded = [BACKBONES[part].fingerprint if part in BACKBONES else part for part in recorded]
        if compared(recorded) == compared(self.fingerprint.split(JOIN)) or (
            not fingerprint and name == self.name
        ):
            return
        other = "whose weights differ from the ones loaded" if name == self.name else f"not {self.name!r}"
        raise SealegsError(f"{what} was made by the model {name!r}, {other}; choose the model that made it")

    def _second_encoder(self, name: str) -> ImageEncoder:
        if name not in self._second_encoders:
            encoder = second_encoder(name, self.precision_asked, self.image_device, self.cache)
            self._second_encoders.setdefault(name, encoder)
        return self._second_encoders[name]

    def _only_part(self, need: str) -> Clip:
        if len(self.parts) > 1:
            raise SealegsError(
                f"a method that {need} takes a single model, not the join {self.name!r}; "
                "choose a method such as keel, or give the images to one of its parts"
            )
        return self.parts[0]
