"""Sums up the runs of the hard streams, of which a set has too many to list."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

from sealegs.bench.hard_streams import HARD_KINDS
from sealegs.bench.records import Record
from sealegs.bench.report import Entry, means_table, results_table, signed
from sealegs.bench.tables import Table

_MOST_POINTS_LOST = _MOST_IMAGES_LOST = 3
_KEYS = ["Stream", "Call", "Method", "Set"]

_Groups = dict[tuple[str, ...], list[Record]]


def tables_of_runs(entries: Sequence[Entry]) -> list[Table]:
    """Give each table for which there are runs."""
    plain = [entry for entry in entries if entry.record.protocol.stream not in HARD_KINDS]
    tables = [results_table(plain)] if plain else []
    if len({entry.keys()["Set"] for entry in plain}) > 1:
        tables.append(means_table(plain))
    for table, wanted in _SUMMARIES:
        if groups := _grouped([entry for entry in entries if wanted(entry.record)]):
            tables.append(table(groups))
    return tables


def harms(record: Record) -> bool:
    scores = record.scores
    return round(-scores.gain, 6) > max(_MOST_POINTS_LOST, 100 * _MOST_IMAGES_LOST / scores.images)


def _grouped(entries: Sequence[Entry]) -> _Groups:
    by_set, together = defaultdict(list), defaultdict(list)
    for entry in entries:
        *key, name = (entry.keys()[column] for column in _KEYS)
        by_set[*key, name].append(entry.record)
        together[*key, "all"].append(entry.record)
    return {**by_set, **together} if len(by_set) > len(together) else by_set


def _harms_table(groups: _Groups) -> Table:
    rows = []
    for key, records in groups.items():
        gains, harmful = [r.scores.gain for r in records], [r.scores.gain for r in records if harms(r)]
        worst = signed(min(harmful)) if harmful else ""
        rows.append([*key, str(len(records)), signed(fmean(gains)), str(len(harmful)), worst])
    caption = "A harm loses more than 3 points and more than 3 images to zero-shot, by the likeliest class."
    return Table(caption, [*_KEYS, "Runs", "Mean gain", "Harms", "Worst harm"], rows)


def _needles_table(groups: _Groups) -> Table:
    rows = []
    for key, records in groups.items():
        needles = [record.needle for record in records if record.needle]
        images, found, by_zero_shot, alarms, zero_shots = map(sum, zip(*needles, strict=True))
        shares = (f"{100 * each / max(images, 1):.1f}" for each in (found, by_zero_shot))
        rows.append([*key, *shares, f"{alarms:,}", f"{zero_shots:,}"])
    header = ["Found", "Zero-shot's", "False alarms", "Zero-shot's"]
    return Table("The rare class: the percentage found, and all runs' false alarms.", [*_KEYS, *header], rows)


def _set_aside_table(groups: _Groups) -> Table:
    rows = []
    for key, records in groups.items():
        counts = [record.set_aside for record in records if record.set_aside]
        caught = [100 * each.strangers_set_aside / each.strangers for each in counts if each.strangers]
        lost = [100 * each.right_set_aside / max(each.right, 1) for each in counts]
        rows.append(
            [*key, f"{fmean(caught):.1f}" if caught else "", f"{fmean(lost):.2f}", f"{max(lost):.2f}"]
        )
    header = ["Of strangers", "Of right labels", "In the worst run"]
    return Table("The percentage that is set aside, as the mean of the runs.", [*_KEYS, *header], rows)


_SUMMARIES: list[tuple[Callable[[_Groups], Table], Callable[[Record], object]]] = [
    (_harms_table, lambda record: record.protocol.stream in HARD_KINDS),
    (_needles_table, lambda record: record.needle),
    (_set_aside_table, lambda record: record.set_aside),
]
