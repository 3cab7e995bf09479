"""The user's answers. An image is known again by its bytes or its embedding, under any path."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import compress

import torch
from torch import Tensor

from sealegs.batch import Batch
from sealegs.errors import SealegsError
from sealegs.rows import Chunk, Row

MAX_ANSWERS = 50_000

# Rounding moves an embedding less than this, and another precision less than the second.
_SAME_IMAGE, _SAME_FILE = 0.9999, 0.97
_WIDEST_GAP = 2.1 * (1 - _SAME_IMAGE)
_SKETCH_DIMENSIONS, _PAIRS_AT_A_TIME = 32, 2**20
_FEATURES, _DIGESTS = "answers.", "answer_digests"


def check_answer_count(answers: int) -> None:
    if answers > MAX_ANSWERS:
        raise SealegsError(f"{answers:,} answers are over the limit of {MAX_ANSWERS:,}")


@dataclass(frozen=True, eq=False)
class Answers:
    """They are kept by label, so that they outlast a change of the classes. None is "none of these"."""

    images: Batch
    digests: Tensor
    """Each has a checksum of the image's path above 32 bits of its file's digest. What it lacks is 0."""
    labels: tuple[str | None, ...]

    @staticmethod
    def of(chunk: Chunk, labels: Sequence[str | None]) -> "Answers":
        """There is a label for each row. Those of unreadable rows are left out."""
        readable = chunk.readable()
        digests = torch.tensor([_digests_of(chunk.rows[row]) for row in readable], dtype=torch.int64)
        return Answers(chunk.batch, digests, tuple(labels[row] for row in readable))

    @staticmethod
    def blank(chunk: Chunk) -> "Answers":
        """These stand for the chunk's readable images, which are to be looked up."""
        return Answers.of(chunk, [None] * len(chunk))

    @staticmethod
    def from_state(tensors: Mapping[str, Tensor], labels: Sequence[str | None]) -> "Answers":
        features = {
            name.removeprefix(_FEATURES): t for name, t in tensors.items() if name.startswith(_FEATURES)
        }
        return Answers(Batch(features), tensors[_DIGESTS], tuple(labels)) if labels else NO_ANSWERS

    def state(self) -> dict[str, Tensor]:
        features = {_FEATURES + name: tensor for name, tensor in self.images.tensors.items()}
        return {**features, _DIGESTS: self.digests} if self else {}

    def __len__(self) -> int:
        return len(self.labels)

    def where(self, kept: Tensor) -> "Answers":
        if kept.all():
            return self
        return Answers(self.images[kept], self.digests[kept], tuple(compress(self.labels, kept.tolist())))

    def respelled(self, labels: Mapping[str, str]) -> "Answers":
        return replace(self, labels=tuple(label and labels.get(label, label) for label in self.labels))

    def among(self, labels: Collection[str | None]) -> "Answers":
        return self.where(torch.tensor([label in labels for label in self.labels], dtype=torch.bool))

    def then(self, later: "Answers") -> "Answers":
        """Add answers. Each replaces any earlier one for its image."""
        later = later.where(later.last_of_their_images())
        kept = self.where(later.places_of(self) < 0)
        check_answer_count(len(kept) + len(later))
        digests = torch.cat([kept.digests, later.digests])
        return Answers(Batch.join([kept.images, later.images]), digests, kept.labels + later.labels)

    def without(self, images: Iterable[Chunk]) -> "Answers":
        return self.where(Answers.blank(Chunk.join(list(images))).places_of(self) < 0)

    def last_of_their_images(self) -> Tensor:
        return self.places_of(self) <= torch.arange(len(self))

    def places_of(self, others: "Answers") -> Tensor:
        """For each of their images, give the place of the last answer for it here, or -1."""
        places = torch.full([len(others)], -1)
        if not len(self) or not len(others):
            return places
        theirs, ours = others.images.embeddings, self.images.embeddings
        # A projection brings no two images further apart, so it rules most pairs out at little cost.
        sketches, own = others._sketches, self._sketches
        for rows in torch.arange(len(theirs)).split(max(_PAIRS_AT_A_TIME // len(ours), 1)):
            gaps = torch.addmm(own.square().sum(dim=1), sketches[rows], own.T, alpha=-2)
            room = _WIDEST_GAP - sketches[rows].square().sum(dim=1)
            if (near := gaps.amin(dim=1) <= room).any():
                columns = (gaps[near] <= room[near, None]).any(dim=0).nonzero()[:, 0]
                same = theirs[rows[near]] @ ours[columns].T >= _SAME_IMAGE
                places[rows[near]] = torch.where(same, columns, -1).amax(dim=1)
        for row, digests in enumerate(others.digests.tolist()):
            path, of_bytes = divmod(digests, 2**32)
            # A camera sends every frame under one name, so a path counts only where bytes are not known.
            for key in (("bytes", of_bytes), ("stored", path)) if of_bytes else (("path", path),):
                for place in self._by_digest.get(key, ()):
                    if place > places[row] and theirs[row] @ ours[place] >= _SAME_FILE:
                        places[row] = place
        return places

    @cached_property
    def _sketches(self) -> Tensor:
        return (embeddings := self.images.embeddings) @ _axes(embeddings.shape[1])

    @cached_property
    def _by_digest(self) -> Mapping[tuple[str, int], list[int]]:
        places = defaultdict(list)
        for place, digests in reversed([*enumerate(self.digests.tolist())]):
            path, of_bytes = divmod(digests, 2**32)
            for key in (("bytes", of_bytes) if of_bytes else ("stored", path), ("path", path)):
                if key[1]:
                    places[key].append(place)
        return places


def _digests_of(row: Row) -> int:
    return zlib.crc32((row.path or "").encode(errors="replace")) // 2 * 2**32 + row.version % 2**32


@cache
def _axes(dimensions: int) -> Tensor:
    drawn = torch.randn(dimensions, _SKETCH_DIMENSIONS, generator=torch.Generator().manual_seed(0))
    axes: Tensor = torch.linalg.qr(drawn).Q
    return axes


NO_ANSWERS = Answers(Batch({}), torch.zeros(0, dtype=torch.int64), ())
