"""The search that set the learning rates of the baselines that have none published for a prompt."""

from collections.abc import Sequence
from statistics import fmean

from sealegs.bench.finding import DataFolders
from sealegs.bench.report import Entry, method_label
from sealegs.bench.runner import Contender, Runner
from sealegs.bench.streams import draw_stream
from sealegs.bench.tables import Table

METHODS = ("tent", "pseudo-label", "sar", "cotta", "rmt")
SETS = ("dtd-small", "pacs-sketch", "trashnet")
RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2)
IMAGES_WITH_PIXELS = 300


def search_rates(
    runner: Runner, data: DataFolders, model: str, methods: Sequence[str], sets: Sequence[str]
) -> tuple[Table, list[Entry]]:
    streams = {}
    for method in methods:
        pixels = runner.needs_images(Contender(method, {"lr": RATES[0]}), model)
        limit = IMAGES_WITH_PIXELS if pixels else None
        found = (data.find(name, model=model, images=pixels) for name in sets)
        streams[method] = [draw_stream(labelled, "shuffled", runner.seed, limit) for labelled in found]
    rows, entries = [], []
    for method, own in streams.items():
        means = {}
        for rate in RATES:
            records = [runner.run(stream, Contender(method, {"lr": rate}), model) for stream in own]
            entries += [Entry(method_label(method, {"lr": rate}), record) for record in records]
            means[rate] = f"{fmean(record.scores.accuracy for record in records):.2f}"
        # The highest of equal rates wins, since the lowest would leave the method idle on a longer stream.
        best = max(reversed(RATES), key=lambda rate: float(means[rate]))
        zero_shot = fmean(record.scores.zero_shot for record in records)
        rows.append([method, f"{sum(map(len, own)):,}", f"{zero_shot:.2f}", *means.values(), _short(best)])
    caption = f"Mean accuracy on {', '.join(sets)} at each learning rate, with {model}."
    return Table(caption, ["Method", "Images", "Zero-shot", *map(_short, RATES), "Best"], rows), entries


def _short(rate: float) -> str:
    return f"{rate:.0e}".replace("e-0", "e-")
