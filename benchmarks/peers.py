"""TDA, OGA and StatA against the accuracy of their authors' code, on each set's shuffled stream.

python benchmarks/peers.py DATA [OUTPUT]
"""

import csv
import sys
from pathlib import Path

from labelled import set_names

from sealegs.bench.finding import DataFolders
from sealegs.bench.grid import Grid
from sealegs.bench.runner import Contender, Runner

# Each one's name and mode in peers.csv, and our method and call.
PEERS = {
    ("zero-shot", "none"): ("zero-shot", "step"),
    ("TDA", "online"): ("tda", "step"),
    ("OGA", "online"): ("oga", "step"),
    ("StatA", "online"): ("stata", "step"),
    ("StatA", "whole"): ("stata", "fit_predict"),
}


def compare(data: Path, runner: Runner, name: str) -> dict[tuple[str, str], tuple[float, float]]:
    """For each peer, our accuracy and its authors'."""
    with (data / "reference" / "peers.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["set"], row["stream"]) == (name, "shuffled")]
    theirs = {(row["method"], row["mode"]): float(row["accuracy"]) for row in rows}
    folders, pairs = DataFolders([data / "embeddings"]), {}
    for peer, (method, call) in PEERS.items():
        (entry,) = Grid([name], folders, [Contender(method)], calls=[call], orders=data / "streams").run(
            runner
        )
        pairs[peer] = entry.record.scores.accuracy, theirs[peer]
    return pairs


def main(data: str, output: str = "bench-results") -> None:
    runner = Runner(Path(output))
    print(f"| Set | {' | '.join(map(', '.join, PEERS))} |\n" + "|---" * (len(PEERS) + 1) + "|")
    for name in set_names(Path(data)):
        pairs = compare(Path(data), runner, name).values()
        print(
            f"| {name} | {' | '.join(f'{ours:.2f} ({theirs:.2f})' for ours, theirs in pairs)} |", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
