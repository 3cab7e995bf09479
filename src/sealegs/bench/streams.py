"""The orders in which a set's images can arrive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt

from sealegs.bench.json_files import read_checked_json
from sealegs.bench.sets import LabelledSet
from sealegs.errors import SealegsError

Indices: TypeAlias = NDArray[np.int64]

_SMALL = 100
_MEAN_BURST = 5
_LARGEST_OVER_SMALLEST = 50
_RARE_SHARE = 0.04


@dataclass(frozen=True, eq=False)
class Stream:
    kind: str
    parts: Sequence[tuple[LabelledSet, Indices]]
    """Each set and its rows, in order. Only a continual stream, or one with strangers, has more than one."""
    order: str
    """This says where the order came from."""
    rare: Indices | None = None
    """These are the places at which a lone frame of another class stands."""
    mix: Indices | None = None
    """If it is given, the rows of all the parts arrive in this order."""
    needle: int | None = None
    """This class has been made rare."""
    learned: "Stream | None" = None
    """If it is given, the method learns from that stream, and is frozen for this one."""

    @property
    def set(self) -> LabelledSet:
        return self.parts[0][0]

    @property
    def labels(self) -> Indices:
        labels = np.concatenate([part.labels[rows] for part, rows in self.parts])
        return labels if self.mix is None else labels[self.mix]

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self.parts)


def _sorted(labels: Indices, _: np.random.Generator) -> Indices:
    return np.argsort(labels, kind="stable")


def _bursts(labels: Indices, random: np.random.Generator) -> Indices:
    bursts = []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        ends = random.geometric(1 / _MEAN_BURST, len(rows)).cumsum()
        bursts += np.split(rows, ends[ends < len(rows)])
    return np.concatenate([bursts[burst] for burst in random.permutation(len(bursts))])


def _tail(labels: Indices, random: np.random.Generator) -> Indices:
    classes = random.permutation(np.unique(labels))
    kept = []
    for label, share in zip(classes, np.geomspace(1, 1 / _LARGEST_OVER_SMALLEST, len(classes)), strict=True):
        rows = np.flatnonzero(labels == label)
        kept.append(rows[: int(share * len(rows) + 1e-9)])
    return np.sort(np.concatenate(kept))


def _few(labels: Indices, random: np.random.Generator) -> Indices:
    classes = random.permutation(np.unique(labels))
    return np.flatnonzero(np.isin(labels, classes[: max(2, len(classes) // 5)]))


def _rare(labels: Indices, random: np.random.Generator) -> Indices:
    order = _sorted(labels, random)
    moved = random.permutation(len(order))[: round(_RARE_SHARE * len(order))]
    order[moved] = order[np.roll(moved, 1)]
    return order


# Each takes the labels of the shuffled rows, and picks places among them.
_ARRANGEMENTS: dict[str, Callable[[Indices, np.random.Generator], Indices]] = {
    "shuffled": lambda labels, _: np.arange(len(labels)),
    "sorted": _sorted,
    "bursts": _bursts,
    "tail": _tail,
    "few": _few,
    "small": lambda labels, _: np.arange(len(labels))[:_SMALL],
    "rare": _rare,
}
CONTINUAL = "continual"
KINDS = (*_ARRANGEMENTS, CONTINUAL)


def draw_stream(labelled: LabelledSet, kind: str, seed: int, limit: int | None = None) -> Stream:
    """`limit` takes a random subset first. With one seed, a smaller subset lies within a larger."""
    random = np.random.default_rng(seed)
    rows = random.permutation(len(labelled))[:limit]
    rows = rows[_ARRANGEMENTS[kind](labelled.labels[rows], random)]
    labels = labelled.labels[rows]
    rare = np.flatnonzero(labels != np.sort(labels)) if kind == "rare" else None
    return Stream(kind, [(labelled, rows)], describe_draw(labelled, limit), rare)


def continual_stream(sets: Sequence[LabelledSet], seed: int, limit: int | None = None) -> Stream:
    """One corruption after another, each over the same images in a new order."""
    random = np.random.default_rng([seed, 1])
    subsets = (np.random.default_rng(seed).permutation(len(each))[:limit] for each in sets)
    parts = [(each, random.permutation(rows)) for each, rows in zip(sets, subsets, strict=True)]
    return Stream(CONTINUAL, parts, describe_draw(sets[0], limit))


def describe_draw(labelled: LabelledSet, limit: int | None) -> str:
    return "drawn from the seed" + (f", from a subset of {limit}" if limit and limit < len(labelled) else "")


def read_stream(labelled: LabelledSet, kind: str, folder: Path) -> Stream:
    """A fixed order: `folder`/SET.json lists row numbers under each kind, and under `rare_positions`."""
    path = folder / f"{labelled.name}.json"
    orders = read_checked_json(path, dict[str, list[NonNegativeInt]], 'such as {"shuffled": [2, 0, 1]}')
    for key in [kind, "rare_positions"] if kind == "rare" else [kind]:
        if not orders.get(key):
            raise SealegsError(f"{path} has no rows under {key!r}")
    rows, rare = orders[kind], orders["rare_positions"] if kind == "rare" else None
    if not _written_for(labelled, orders) or max(rows) >= len(labelled) or max(rare or [0]) >= len(rows):
        raise SealegsError(
            f"{path} was written for other rows than the {len(labelled):,} of {labelled.name} that were found"
        )
    return Stream(kind, [(labelled, np.array(rows))], path.name, None if rare is None else np.array(rare))


def _written_for(labelled: LabelledSet, orders: dict[str, list[int]]) -> bool:
    """A set's images and its embedding file can go by one name, and list their rows differently."""
    whole = (orders[kind] for kind in ("shuffled", "sorted") if kind in orders)
    if any(sorted(rows) != list(range(len(labelled))) for rows in whole):
        return False
    labels = labelled.labels[orders.get("sorted", [0])]
    return int(np.count_nonzero(np.diff(labels))) + 1 == len(np.unique(labels))
