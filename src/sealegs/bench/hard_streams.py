"""Streams on which adapting tends to do harm. A set gives several runs of each, since harm is rare."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sealegs.bench.sets import NO_CLASS, LabelledSet
from sealegs.bench.streams import Indices, Stream, describe_draw
from sealegs.errors import SealegsError
from sealegs.inputs.embeddings import EmbeddingFile
from sealegs.inputs.loose_files import Folder

MIXED = "strangers"

_LISTED_AND_OCCURRING = [(2, 1), (2, 2), (3, 1), (3, 2), (5, 1), (5, 2)]
_DRAWS_OF_EACH_LIST = 11
_NEEDLES, _IMAGES_OF_A_NEEDLE = 10, 10
_SHARE_OF_STRANGERS = 0.3
_SHARES_OF_CLASSES_LEARNED = (0.5, 0.8, 0.5, 0.8)
_NEAR_DRAWS = 2


class _Draws:
    def __init__(self, labelled: LabelledSet, kind: str, seed: int, limit: int | None) -> None:
        self.labelled, self._kind, self._order = labelled, kind, describe_draw(labelled, limit)
        self.random = np.random.default_rng(seed)
        self.rows = self.random.permutation(len(labelled))[:limit]
        if len(self.classes()) < 2:
            raise SealegsError(f"the stream {kind} needs images of two classes, and {labelled.name} has one")

    def classes(self) -> Indices:
        """Give the classes that occur, in a new random order."""
        return self.random.permutation(np.unique(self.labelled.labels[self.rows]))

    def of(self, classes: Indices) -> Indices:
        return self.rows[np.isin(self.labelled.labels[self.rows], classes)]

    def stream(self, rows: Indices, listed: Indices | None = None) -> Stream:
        labelled = self.labelled
        if listed is not None:
            places = np.full(len(labelled.classes), NO_CLASS)
            places[listed] = np.arange(len(listed))
            names = tuple(labelled.classes[k] for k in listed)
            labelled = replace(labelled, classes=names, labels=places[labelled.labels])
        return Stream(self._kind, [(labelled, rows)], self._order)


def _absent(draws: _Draws) -> Iterator[Stream]:
    for listed, occurring in _LISTED_AND_OCCURRING * _DRAWS_OF_EACH_LIST:
        if len(classes := draws.classes()) >= listed:
            yield draws.stream(draws.of(classes[:occurring]), np.sort(classes[:listed]))


def _needle(draws: _Draws) -> Iterator[Stream]:
    for needle in draws.classes()[:_NEEDLES]:
        left_out = draws.of(np.array([needle]))[_IMAGES_OF_A_NEEDLE:]
        rows = draws.random.permutation(draws.rows[~np.isin(draws.rows, left_out)])
        yield replace(draws.stream(rows), needle=int(needle))


def _near(draws: _Draws) -> Iterator[Stream]:
    for _ in range(_NEAR_DRAWS):
        classes = draws.classes()
        listed, others = np.split(classes, [max((len(classes) + 1) // 2, 2)])
        if not len(others):
            raise SealegsError(f"the stream near needs three classes, and {draws.labelled.name} has two")
        rows = np.concatenate(_in_proportion(draws.of(listed), draws.of(others)))
        yield draws.stream(draws.random.permutation(rows), np.sort(listed))


def _frozen(draws: _Draws) -> Iterator[Stream]:
    for share in _SHARES_OF_CLASSES_LEARNED:
        classes = draws.classes()
        learned, new = np.split(classes, [max(int(share * len(classes)), 1)])
        yield replace(draws.stream(draws.of(new)), learned=draws.stream(draws.of(learned)))


def _in_proportion(own: Indices, strangers: Indices) -> tuple[Indices, Indices]:
    for_each_own = _SHARE_OF_STRANGERS / (1 - _SHARE_OF_STRANGERS)
    return own[: round(len(strangers) / for_each_own)], strangers[: max(round(len(own) * for_each_own), 1)]


_OF_ONE_SET: dict[str, Callable[[_Draws], Iterator[Stream]]] = {
    "absent": _absent,
    "needle": _needle,
    "near": _near,
    "frozen": _frozen,
}
HARD_KINDS = (*_OF_ONE_SET, MIXED)


def draw_hard_streams(labelled: LabelledSet, kind: str, seed: int, limit: int | None = None) -> list[Stream]:
    return list(_OF_ONE_SET[kind](_Draws(labelled, kind, seed, limit)))


def with_strangers(labelled: LabelledSet, path: Path, seed: int, limit: int | None = None) -> Stream:
    """`path` is a folder of images or an embedding file. Any labels that it has are not read."""
    content = EmbeddingFile(path) if path.is_file() else [path / file for file in Folder(path).files]
    if not (count := (content.size or 0) if isinstance(content, EmbeddingFile) else len(content)):
        raise SealegsError(f"{path} holds no images to mix in as strangers")
    others = LabelledSet(path.name, labelled.classes, np.full(count, NO_CLASS), content)
    draws = _Draws(labelled, MIXED, seed, limit)
    own, strangers = _in_proportion(draws.rows, draws.random.permutation(count))
    mix = draws.random.permutation(len(own) + len(strangers))
    return replace(draws.stream(own), parts=[(labelled, own), (others, strangers)], mix=mix)
