"""The three scenarios that the figures average over, and what stands in for sets that are missing."""

from collections.abc import Sequence
from dataclasses import dataclass

from sealegs.bench.corruptions import ALL_AT_FULL_STRENGTH, Corruption
from sealegs.bench.finding import DataFolders, MissingSetError
from sealegs.bench.layouts import CROSS_DATASET, IMAGENET_VARIANTS
from sealegs.bench.sets import LabelledSet

Wanted = tuple[str, Corruption | None]


@dataclass(frozen=True)
class Found:
    """The sets of a scenario that are to hand, and words that say which they are."""

    scenario: str
    sets: list[LabelledSet]
    note: str


@dataclass(frozen=True)
class Scenario:
    name: str
    sets: Sequence[Wanted]
    stand_ins: Sequence[Wanted]
    """The first that is found serves, if none of the sets that it stands in for is."""
    stands_in_for: str | None = None
    """One set, or by default all of them."""

    def find(self, data: DataFolders, model: str) -> Found:
        real = [found for wanted in self.sets if (found := _look(data, model, *wanted))]
        if len(real) == len(self.sets):
            return Found(self.name, real, f"all {len(real)} sets")
        words, stand_in = [_with_size(each) for each in real], None
        if not any(self.stands_in_for in (None, _base_name(each, model)) for each in real):
            stand_in = next((found for each in self.stand_ins if (found := _look(data, model, *each))), None)
        if stand_in:
            words.append(f"{_with_size(stand_in)} standing in for {self.stands_in_for or 'all'}")
        sets = [*real, stand_in] if stand_in else real
        share = f"{len(real)} of its {len(self.sets)} sets found; " if real else ""
        return Found(self.name, sets, share + ", ".join(words) or "left out, as no set was found")


def _look(data: DataFolders, model: str, name: str, corruption: Corruption | None) -> LabelledSet | None:
    try:
        return data.find(name, model=model, corruption=corruption)
    except MissingSetError:
        return None


def _base_name(labelled: LabelledSet, model: str) -> str:
    return labelled.name.removesuffix(f"-{model.lower().replace('/', '-')}")


def _with_size(labelled: LabelledSet) -> str:
    corruption = f" with {labelled.corruption}" if labelled.corruption else ""
    return f"{labelled.name}{corruption} ({len(labelled):,})"


NATURAL_SHIFT = Scenario(
    "ImageNet variants", [(name, None) for name in IMAGENET_VARIANTS], [("imagenet-nips17", None)]
)
OTHER_SETS = Scenario("Cross-dataset", [(name, None) for name in CROSS_DATASET], [("dtd-small", None)], "dtd")
CORRUPTED = Scenario(
    "ImageNet-C",
    [("imagenet-c", corruption) for corruption in ALL_AT_FULL_STRENGTH],
    [("cifar100-noise", None), ("cifar100", Corruption("gaussian_noise", 1))],
)
ALL_SCENARIOS = (NATURAL_SHIFT, OTHER_SETS, CORRUPTED)
