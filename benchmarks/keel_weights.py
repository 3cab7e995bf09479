"""keel beside its peers, with each part left out, and with weights that were chosen on other sets.

python benchmarks/keel_weights.py DATA [OUTPUT]
"""

import csv
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import fmean

from labelled import print_header, print_row, set_names

from sealegs.bench.finding import DataFolders
from sealegs.bench.grid import Grid
from sealegs.bench.records import Scores
from sealegs.bench.runner import Contender, Runner

ROWS = [
    *(("fit_predict", kind) for kind in ("shuffled", "tail", "few", "small")),
    *(("step", kind) for kind in ("shuffled", "bursts", "sorted")),
]
ABLATIONS = {
    "keel": {},
    "No bias": {"bias_weight": 0},
    "No centres": {"gaussian_weight": 0},
    "No neighbours": {"neighbour_weight": 0},
    "No sizes": {"size_weight": 0},
    "One round": {"rounds": 1},
    "A memory of 512": {"memory": 512},
}
WEIGHTS = {
    "bias_weight": (0.25, 0.5, 0.75),
    "gaussian_weight": (0.15, 0.3, 0.6),
    "neighbour_weight": (2, 4, 8),
}
CANDIDATES = [dict(zip(WEIGHTS, values, strict=True)) for values in product(*WEIGHTS.values())]

BySet = dict[str, list[Scores]]
"""Each set's scores, one for each row."""


def measure(
    data: Path,
    runner: Runner,
    settings: list[dict[str, float]],
    names: list[str],
    rows: list[tuple[str, str]],
) -> list[BySet]:
    contenders, folders = [Contender("keel", each) for each in settings], DataFolders([data / "embeddings"])
    results = [defaultdict(list) for _ in settings]
    for name, (call, kind) in product(names, rows):
        grid = Grid([name], folders, contenders, [kind], [call], orders=data / "streams")
        for by_set, entry in zip(results, grid.run(runner), strict=True):
            by_set[name].append(entry.record.scores)
    return results


def harms(scores: Scores) -> bool:
    return round(-scores.gain, 6) > max(1.5, 300 / scores.images)


def family(name: str) -> str:
    """Sets of the same images are left out together."""
    return name.removesuffix("-rn50").removesuffix("-noise")


def best_without(left_out: str, candidates: list[BySet]) -> int:
    """The fewest harms, and then the highest mean gain."""

    def rank(place: int) -> tuple[int, float]:
        seen = [s for name, row in candidates[place].items() if family(name) != family(left_out) for s in row]
        return sum(map(harms, seen)), -fmean(scores.gain for scores in seen)

    return min(range(len(candidates)), key=rank)


def mean_and_worst(gains: list[float]) -> str:
    return f"{fmean(gains):+.1f} / {min(gains):+.1f}" if gains else ""


def print_gains(title: str, by_set: BySet) -> None:
    rows = list(zip(*by_set.values(), strict=True))
    cells = [mean_and_worst([scores.gain for scores in row]) for row in rows]
    print_row(
        title, *cells, *[""] * (len(ROWS) - len(cells)), sum(harms(scores) for row in rows for scores in row)
    )


def print_peers(data: Path) -> None:
    """From the recorded runs of their authors' code."""
    with (data / "reference" / "peers.csv").open() as file:
        runs = [run for run in csv.DictReader(file) if run["accuracy"]]
    plain = {
        (run["set"], run["stream"]): float(run["accuracy"]) for run in runs if run["method"] == "zero-shot"
    }
    gains = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if run["mode"] != "none":
            gain = float(run["accuracy"]) - plain[run["set"], run["stream"]]
            gains[f"{run['method']}, {run['mode']}"][run["stream"]].append(gain)
    kinds = list(dict.fromkeys(kind for _, kind in ROWS))
    print_header("Peer", *kinds)
    for peer, by_kind in gains.items():
        print_row(peer, *(mean_and_worst(by_kind[kind]) for kind in kinds))


def main(data: Path, output: Path = Path("bench-results")) -> None:
    runner, names = Runner(output), set_names(data)
    print_peers(data)
    print()
    print_header("", *map(", ".join, ROWS), "Harms")
    whole = [row for row in ROWS if row[0] == "fit_predict"]
    ablations = measure(data, runner, list(ABLATIONS.values()), names, whole)
    for title, by_set in zip(ABLATIONS, ablations, strict=True):
        print_gains(title, by_set)
    candidates = measure(data, runner, CANDIDATES, names, whole)
    chosen = {name: CANDIDATES[best_without(name, candidates)] for name in names}
    print_gains(
        "Left out", {name: measure(data, runner, [chosen[name]], [name], ROWS)[0][name] for name in names}
    )
    print()
    print_header("Left out", *WEIGHTS)
    for name, weights in chosen.items():
        print_row(name, *weights.values())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
