"""Table 1: the accuracy, time and memory of SCP and its seven baselines."""

from dataclasses import dataclass, replace

from sealegs.bench.finding import DataFolders, MissingSetError
from sealegs.bench.report import Entry, results_table
from sealegs.bench.runner import Contender, Runner
from sealegs.bench.sets import LabelledSet
from sealegs.bench.streams import draw_stream
from sealegs.bench.tables import Table

SETS = ("imagenet", "imagenet-a", "imagenet-r")
STAND_INS = ("caltech101", "eurosat")

_ONE_PROMPT = {"templates": 1}
_ON_EMBEDDINGS = {
    "Zero-shot, one prompt": Contender("zero-shot", _ONE_PROMPT),
    "Zero-shot, 10 templates": Contender("zero-shot", {"templates": 10}),
    "TENT": Contender("tent"),
    "Pseudo-label": Contender("pseudo-label"),
    "SAR": Contender("sar"),
    "SCP": Contender("scp"),
}
_ON_PIXELS = {"CoTTA": Contender("cotta"), "RMT": Contender("rmt")}
_ON_VIEWS = {
    "MEMO": Contender("memo"),
    "TPT": Contender("tpt"),
    # These two are not in the paper. They cost nothing more, and show what the views alone are worth.
    "ZERO, one prompt": Contender("zero", _ONE_PROMPT),
    "Zero-shot, one prompt, 64 views": Contender("zero-shot", {**_ONE_PROMPT, "views": 64}),
}

PUBLISHED = Table(
    "Published, not measured: Table 1 of the supplement, ViT-B/16, on a GPU that it does not name. "
    "Other papers quote SCP's 70.7 on ImageNet-R as 78.7.",
    ["Method", "ImageNet", "-A", "-R", "Seconds, ImageNet", "Seconds, -A", "Seconds, -R", "GB, ImageNet"],
    [
        ["TENT", "67.6", "48.7", "74.6", "625", "40.9", "272", "41"],
        ["Pseudo-label", "66.9", "48.6", "74.1", "647", "42.5", "280", "43.7"],
        ["SAR", "67.6", "48.8", "74.4", "786", "46.6", "309", "39"],
        ["SCP", "68.8", "50.5", "70.7", "820", "47.6", "292", "40.4"],
        ["CoTTA", "63.1", "47.5", "70.5", "13,160", "443", "5,107", "55.5"],
        ["RMT", "63.5", "47.7", "74.0", "679", "42.4", "296", "57.3"],
        ["MEMO", "65.8", "48.6", "74.4", "845", "42.2", "293", "61.8"],
        ["TPT", "68.4", "47.8", "77.0", "12,600", "2,280", "7,650", "41.7"],
    ],
)


@dataclass(frozen=True)
class Subsets:
    """The most images of each set: for all methods, for CoTTA and RMT, and for those with 64 views."""

    every: int | None = None
    pixels: int | None = None
    views: int | None = None


def run_table1(
    runner: Runner, data: DataFolders, model: str, limits: Subsets
) -> tuple[list[Table], list[Entry]]:
    sets, note = _find_sets(data)
    tables, entries = [], []
    for labelled in sets:
        own = []
        for group, limit in [(_ON_EMBEDDINGS, None), (_ON_PIXELS, limits.pixels), (_ON_VIEWS, limits.views)]:
            smallest = min((each for each in (limit, limits.every) if each), default=None)
            stream = draw_stream(labelled, "shuffled", runner.seed, smallest)
            own += [Entry(name, runner.run(stream, contender, model)) for name, contender in group.items()]
        table = results_table(own)
        tables.append(replace(table, caption=f"Measured. {table.caption}{note}"))
        entries += own
    return [*tables, PUBLISHED], entries


def _find_sets(data: DataFolders) -> tuple[list[LabelledSet], str]:
    found, missing = {}, []
    for names in (SETS, STAND_INS):
        for name in names:
            try:
                found[name] = data.find(name, images=True)
            except MissingSetError as error:
                missing.append(error)
        if found:
            absent = ", ".join(name for name in SETS if name not in found)
            note = f" A stand-in for {absent}." if names is STAND_INS else f" Not found: {absent}."
            return list(found.values()), note if absent else ""
    raise MissingSetError(
        f"{missing[0]}; nor are the other sets or the stand-ins ({', '.join(STAND_INS)}) there"
    )
