"""From text to tokens and embeddings. Nothing is loaded for what the cache holds."""

import runpy
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor

from sealegs.cache import Cache, get_or_compute
from sealegs.errors import SealegsError, quoted
from sealegs.model import progress
from sealegs.model.onednn import fast_linear_layers
from sealegs.model.weights import Weights

if TYPE_CHECKING:
    from sealegs.model.prompt_encoder import PromptEncoder

Tokens: TypeAlias = tuple[int, ...]

_PADDED_BATCH = {"cpu": 8, "cuda": 128}
_LEAST_PROMPTS_TO_SPARE = 200
# The vocabularies of English alone have 30,000 to 50,000 tokens, and those of many languages 250,000.
_LEAST_VOCABULARY_OF_MANY_LANGUAGES = 100_000


def _imagenet_templates() -> tuple[str, ...]:
    """Read open_clip's list without importing the package, which takes as long as importing torch."""
    package = find_spec("open_clip")
    assert package
    assert package.origin
    names = runpy.run_path(str(Path(package.origin).with_name("zero_shot_metadata.py")))
    return tuple(fill("{}") for fill in names["OPENAI_IMAGENET_TEMPLATES"])


IMAGENET_TEMPLATES = _imagenet_templates()


class TextEncoder:
    def __init__(self, weights: Weights, device: torch.device) -> None:
        self._weights, self._device, summary = weights, device, weights.summary
        self.context_length = summary.context_length
        self.knows_only_english = summary.vocabulary_size < _LEAST_VOCABULARY_OF_MANY_LANGUAGES
        self._cache_key = (summary.cache_key, summary.text_probe, weights.origin)
        self._latest: dict[str, tuple[tuple[object, list[list[str]]], Tensor]] = {}

    def word_tokens(self, text: str) -> Tokens:
        """The tokens of `text` alone, with no start or end token."""
        return tuple(self._weights.loaded().tokenizer.encode(text))

    def tokenize(self, text: str) -> Tokens:
        """The tokens of a whole prompt. The tokenizer's own call would cut a long one silently."""
        tokens = tuple(self._weights.loaded().tokenizer.encode(text, add_special_tokens=True))
        if len(tokens) > self.context_length:
            raise SealegsError(
                f"class name too long: the prompt {quoted(text)} has {len(tokens)} tokens, "
                f"and {self._weights.name!r} reads at most {self.context_length}"
            )
        return tokens

    def first_twins(self, classes: Sequence[Sequence[str]], cache: Cache | None) -> list[int]:
        """For each class, find the first one whose wordings have the same tokens."""

        def compute() -> Tensor:
            first_with: dict[frozenset[Tokens], int] = {}
            tokens = (frozenset(map(self.word_tokens, wordings)) for wordings in classes)
            return torch.tensor([first_with.setdefault(each, index) for index, each in enumerate(tokens)])

        return self._kept("twins", classes, cache, compute).tolist()

    def sum_of_embeddings(self, lists: Sequence[Sequence[str]], cache: Cache | None) -> Tensor:
        """Add up the embeddings of lists of equal length. Each list is encoded with its own shared prefix."""

        def compute() -> Tensor:
            columns, known = [*zip(*lists, strict=True)], self._sums_of_the_latest_list()
            # Rounding depends on what is encoded together, so sums are used again only to spare a long wait.
            if sum(map(len, known.keys() & columns)) < _LEAST_PROMPTS_TO_SPARE:
                return self._sums(lists)
            if new := [column for column in columns if column not in known]:
                known.update(zip(new, self._sums([*zip(*new, strict=True)]), strict=True))
            return torch.stack([known[column].to(self._device) for column in columns])

        return self._kept("text", lists, cache, compute).to(self._device)

    def _sums(self, lists: Sequence[Sequence[str]]) -> Tensor:
        # A name that is too long is refused before any time is spent.
        total, done = len([self.tokenize(text) for texts in lists for text in texts]), 0

        def reported(texts: Sequence[str]) -> Iterator[Tensor]:
            nonlocal done
            for part in self._in_parts(texts):
                progress.report("Encoding the class names", done := done + len(part), total)
                yield part

        return reduce(torch.add, (torch.cat(list(reported(texts))) for texts in lists))

    def _sums_of_the_latest_list(self) -> dict[tuple[str, ...], Tensor]:
        if (latest := self._latest.get("text")) is None:
            return {}
        (_, lists), sums = latest
        return dict(zip(zip(*lists, strict=True), sums, strict=True))

    def token_vectors(self, tokens: Tokens) -> Tensor:
        if not isinstance(table := getattr(self._tower, "token_embedding", None), torch.nn.Embedding):
            raise SealegsError(
                f"the model {self._weights.name!r} cannot learn a prompt, since its text tower is a "
                f"{type(self._tower).__name__}; choose another model, or a method such as keel"
            )
        vectors: Tensor = table(torch.tensor(tokens, device=self._device))
        return vectors

    def with_context(self, texts: Sequence[str], start: int) -> Callable[[Tensor], Tensor]:
        """Give the embeddings as a function of vectors that replace the texts' own, from token `start` on."""
        tokens = [self.tokenize(text) for text in texts]
        if self.packed is not None:
            return partial(self.packed.encode, self.packed.pack(tokens), start=start)
        from sealegs.model.padded_prompts import encode_with_context

        return partial(encode_with_context, self._weights.loaded().network, self._padded(texts), start=start)

    @cached_property
    def packed(self) -> "PromptEncoder | None":
        """A causal tower has this quicker way, which leaves the padding out."""
        from sealegs.model.prompt_encoder import PromptEncoder, can_be_packed

        return PromptEncoder(self._tower) if can_be_packed(self._tower) else None

    @property
    def _tower(self) -> Any:
        # CustomTextCLIP keeps the tower's parts under `text`; CLIP holds them itself.
        network = self._weights.loaded().network
        return getattr(network, "text", network)

    @torch.no_grad()
    def _in_parts(self, texts: Sequence[str]) -> Iterator[Tensor]:
        """The embeddings are as the tower gives them, and not yet of unit length."""
        if self.packed is not None:
            yield self.packed.encode(self.packed.pack([self.tokenize(text) for text in texts]))
            return
        for part in self._padded(texts).split(_PADDED_BATCH[self._device.type]):
            with fast_linear_layers(self._device):
                embeddings = self._weights.loaded().network.encode_text(part, normalize=False)
            yield embeddings

    def _padded(self, texts: Sequence[str]) -> Tensor:
        padded: Tensor = self._weights.loaded().tokenizer(list(texts)).to(self._device)
        return padded

    def _kept(
        self, kind: str, texts: Sequence[Sequence[str]], cache: Cache | None, compute: Callable[[], Tensor]
    ) -> Tensor:
        key = (self._cache_key, [list(each) for each in texts])
        # A clone asks for the same again, and must not wait for it even with no cache.
        if (latest := self._latest.get(kind)) is None or latest[0] != key:
            latest = key, get_or_compute(cache, kind, key, lambda: {kind: compute()})[kind]
            self._latest[kind] = latest
        return latest[1]
