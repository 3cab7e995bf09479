"""From text to tokens and embeddings, for any open_clip text tower."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import open_clip
import torch
from torch import Tensor

from sealegs.cache import Cache, get_or_compute
from sealegs.errors import SealegsError, quoted
from sealegs.model.prompt_encoder import PromptEncoder, Tokens, packing_obstacle

IMAGENET_TEMPLATES: tuple[str, ...] = tuple(fill("{}") for fill in open_clip.OPENAI_IMAGENET_TEMPLATES)

_PADDED_BATCH = 64


class TextEncoder:
    def __init__(
        self, model_name: str, network: Any, tokenizer: Any, cache: Cache | None, cache_key: str
    ) -> None:
        self._model_name = model_name
        self._network = network
        self._tokenizer = tokenizer
        self.context_length: int = tokenizer.context_length
        # CustomTextCLIP keeps the tower's parts under `text`; CLIP holds them itself.
        tower = getattr(network, "text", network)
        self._obstacle = packing_obstacle(tower)
        self._packed = None if self._obstacle else PromptEncoder(tower)
        self.cache, self._cache_key = cache, cache_key
        self._last_sum: tuple[object, Tensor] | None = None
        # This embedding shows what the fingerprint does not: the tower's settings and the device's rounding.
        self._probe = self.embed(["a"])
        self.dimensions = self._probe.shape[1]

    def prompt_encoder(self) -> PromptEncoder:
        """The encoder that gradients pass through, for methods that learn a prompt."""
        if self._packed is None:
            raise SealegsError(
                f"the model {self._model_name!r} cannot learn a prompt: its text tower {self._obstacle}; "
                "choose another model, or a method that learns no prompt, such as zero-shot"
            )
        return self._packed

    def word_tokens(self, text: str) -> Tokens:
        """The tokens of `text` alone, with no start or end token."""
        return tuple(self._tokenizer.encode(text))

    def tokenize(self, text: str) -> Tokens:
        """The tokens of a whole prompt. The tokenizer's own call would cut a long one silently."""
        tokens = tuple(self._tokenizer.encode(text, add_special_tokens=True))
        if len(tokens) > self.context_length:
            raise SealegsError(
                f"class name too long: the prompt {quoted(text)} has {len(tokens)} tokens, "
                f"and {self._model_name!r} reads at most {self.context_length}"
            )
        return tokens

    def sum_of_embeddings(self, lists: Sequence[Sequence[str]]) -> Tensor:
        """Add up the embeddings of lists of equal length. Each list is encoded with its own shared prefix."""
        tokens = [[self.tokenize(text) for text in texts] for texts in lists]

        def compute() -> dict[str, Tensor]:
            return {"sum": reduce(torch.add, map(self.embed, lists))}

        key = (self._cache_key, (self._probe.tolist(), tokens))
        # A clone asks for the same again, and must not wait for it even with no cache.
        if (last := self._last_sum) is None or last[0] != key:
            self._last_sum = last = key, get_or_compute(self.cache, "text", key, compute)["sum"]
        return last[1].to(self._probe.device)

    @torch.no_grad()
    def embed(self, texts: Sequence[str]) -> Tensor:
        """The embeddings are as the tower gives them, and not yet of unit length."""
        tokens = [self.tokenize(text) for text in texts]
        if self._packed is not None:
            return self._packed.encode(self._packed.pack(tokens))
        padded = self._tokenizer(list(texts)).to(self._network.logit_scale.device)
        return torch.cat([self._network.encode_text(p, normalize=False) for p in padded.split(_PADDED_BATCH)])
