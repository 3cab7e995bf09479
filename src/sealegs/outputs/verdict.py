"""How a run did on the images whose true labels are known, beside zero-shot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sealegs.outputs.summary import count

_CLASSES_IN_A_TERMINAL = 12
_MOST_NAME_CHARACTERS = 24


@dataclass(frozen=True)
class Estimate:
    """In percent, with its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Verdict:
    method: str
    images: int
    zero_shot: Estimate
    adapted: Estimate
    gain: Estimate
    kept: tuple[int, float] | None
    """With a least confidence: how many labels reach it, and their accuracy."""
    names: Sequence[str]
    confusion: Mapping[tuple[int, int], int]
    """From a true and a given label, as places in `names`, to their count."""

    def conclusion(self) -> str:
        if self.gain.low > 0 or self.gain.high < 0:
            return f"Adaptation {'helped' if self.gain.low > 0 else 'hurt'}."
        return f"These {count(self.images, 'image')} show no clear difference."

    def table(self) -> list[tuple[str, str, str]]:
        rows = [
            (name, f"{each.value:.1f}%", f"{each.low:.1f} to {each.high:.1f}")
            for name, each in (("zero-shot", self.zero_shot), (self.method, self.adapted))
        ]
        return [*rows, ("gain", f"{self.gain.value:+.1f}", f"{self.gain.low:+.1f} to {self.gain.high:+.1f}")]

    def kept_line(self) -> str:
        if not self.kept:
            return ""
        return f"Of the {count(self.kept[0], 'label')} that are sure enough, {self.kept[1]:.1f}% are right."

    def matrix(self, most: int) -> tuple[list[str], list[list[int]], str]:
        """Names, rows of counts, and a caption. Of many classes, it shows those in the commonest mistakes."""
        pairs = sorted(self.confusion, key=lambda pair: (pair[0] == pair[1], -self.confusion[pair]))
        codes = [*dict.fromkeys(code for pair in pairs for code in pair)]
        shown = sorted(codes[:most])
        rows = [[self.confusion.get((true, given), 0) for given in shown] for true in shown]
        part = f", for the {most} most confused of {len(codes):,} classes" if len(codes) > most else ""
        return [self.names[code] for code in shown], rows, f"True labels down, given labels across{part}"

    def lines(self) -> Iterator[str]:
        yield f"Accuracy on {count(self.images, 'image')} with true labels, and its 95% interval:"
        width = max(len(name) for name, _, _ in self.table())
        yield from (f"  {name:<{width}}  {value:>6}  ({interval})" for name, value, interval in self.table())
        yield f"{self.conclusion()} {self.kept_line()}".strip()
        names, rows, caption = self.matrix(_CLASSES_IN_A_TERMINAL)
        heads = [f"{n:>2} {name[:_MOST_NAME_CHARACTERS]}" for n, name in enumerate(names, start=1)]
        left, cell = max(map(len, heads)), max(2, len(str(max(map(max, rows))))) + 2
        yield f"{caption}:"
        for head, row in [("", range(1, len(names) + 1)), *zip(heads, rows, strict=True)]:
            yield f"  {head:<{left}}" + "".join(f"{number or '.':>{cell}}" for number in row)
