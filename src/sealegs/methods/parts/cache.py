"""The surest images of each class: a cache of fixed size."""

from collections.abc import Mapping

import torch
from torch import Tensor


class SurestCache:
    """Each class has a row of slots. An image takes an empty one, or that of an image less sure than it."""

    def __init__(self, name: str, class_count: int, slots: int, **blanks: Tensor) -> None:
        """`blanks` gives an empty slot's value for each kind of thing that is kept about an image."""
        self._name = name
        device = next(iter(blanks.values())).device
        # Infinity cannot mark an empty slot, since a method's state must be finite.
        self._empty = torch.finfo(torch.float32).max
        self.entropies = torch.full((class_count, slots), self._empty, device=device)
        self.kept = {
            kind: blank.expand(class_count, slots, *blank.shape).clone() for kind, blank in blanks.items()
        }

    @property
    def filled(self) -> Tensor:
        """K x slots."""
        return self.entropies < self._empty

    def offer(self, classes: Tensor, entropies: Tensor, **items: Tensor) -> bool:
        """Offer each row to its class, in order. Returns whether any was taken."""
        taken = False
        for row, k in enumerate(classes.tolist()):
            worst, slot = self.entropies[k].max(dim=0)
            if entropies[row] < worst:
                for kind, values in items.items():
                    self.kept[kind][k, slot] = values[row]
                self.entropies[k, slot] = entropies[row]
                taken = True
        return taken

    def state(self) -> dict[str, Tensor]:
        return {f"{self._name}.{kind}": t for kind, t in {"entropies": self.entropies, **self.kept}.items()}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        self.entropies = state[f"{self._name}.entropies"]
        self.kept = {kind: state[f"{self._name}.{kind}"] for kind in self.kept}
