"""From runs' records to tables."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from sealegs.bench.records import Record, Scores
from sealegs.bench.tables import Table

_SCORE_COLUMNS = ("Images", "Accuracy", "Class mean", "Zero-shot", "Gain", "95% interval", "ECE")


@dataclass(frozen=True)
class Entry:
    """A record, under the name that a table gives its method."""

    name: str
    record: Record

    def keys(self) -> dict[str, str]:
        protocol = self.record.protocol
        corruptions = protocol.corruptions
        shown = corruptions if len(corruptions) <= 1 else [f"{len(corruptions)} corruptions"]
        return {
            "Set": " ".join([protocol.set, *shown]),
            "Model": protocol.model,
            "Stream": protocol.stream,
            "Call": protocol.call,
            "Method": self.name,
        }


def method_label(method: str, settings: Mapping[str, object]) -> str:
    return ", ".join([method, *(f"{name}={value}" for name, value in settings.items())])


def results_table(entries: Sequence[Entry]) -> Table:
    """What all the runs share goes in the caption."""
    keys = [entry.keys() for entry in entries]
    varying = [name for name in keys[0] if name == "Method" or len({each[name] for each in keys}) > 1]
    shared = "".join(f"{name}: {value}. " for name, value in keys[0].items() if name not in varying)
    rows = []
    for entry, key in zip(entries, keys, strict=True):
        record, peak = entry.record, entry.record.outcome.peak_gigabytes
        cost = [f"{record.milliseconds_an_image:,.1f}", "" if peak is None else f"{peak:.2f}"]
        rows.append([*(key[name] for name in varying), *_cells(record.scores), *cost])
        for part, scores in record.parts.items():
            labels = {**key, "Method": f"{entry.name}, on {part}"}
            rows.append([*(labels[name] for name in varying), *_cells(scores), "", ""])
    caption = (
        shared + f"Seed: {entries[0].record.protocol.seed}. Device: {entries[0].record.protocol.device}."
    )
    if stored := {
        key["Set"]: None for e, key in zip(entries, keys, strict=True) if e.record.encode_seconds is None
    }:
        caption += f" Times leave out the image encoder for stored embeddings: {', '.join(stored)}."
    return Table(caption, [*varying, *_SCORE_COLUMNS, "ms an image", "Peak GB"], rows)


def means_table(entries: Sequence[Entry]) -> Table:
    groups = defaultdict[tuple[str, ...], dict[str, Scores]](dict)
    for entry in entries:
        key = entry.keys()
        groups[key["Stream"], key["Call"], entry.name][key["Set"]] = entry.record.scores
        for part, scores in entry.record.parts.items():
            groups[key["Stream"], key["Call"], f"{entry.name}, on {part}"][key["Set"]] = scores
    rows = [[*key, *_mean_cells(by_set)] for key, by_set in groups.items()]
    header = ["Sets", "Accuracy", "Zero-shot", "Gain", "Worst gain", "Worst set", "Gain in class mean", "ECE"]
    return Table("Means over the sets.", ["Stream", "Call", "Method", *header], rows)


def _mean_cells(by_set: Mapping[str, Scores]) -> list[str]:
    group, worst = by_set.values(), min(by_set, key=lambda name: by_set[name].gain)
    return [
        str(len(group)),
        f"{fmean(s.accuracy for s in group):.2f}",
        f"{fmean(s.zero_shot for s in group):.2f}",
        signed(fmean(s.gain for s in group)),
        signed(by_set[worst].gain),
        worst if any(s.gain for s in group) else "",
        signed(fmean(s.class_mean - s.zero_shot_class_mean for s in group)),
        f"{fmean(s.calibration_error for s in group):.1f}",
    ]


def flat_rows(entries: Sequence[Entry]) -> list[dict[str, object]]:
    """Every figure and the whole protocol, for a spreadsheet."""
    rows: list[dict[str, object]] = []
    for entry in entries:
        record = entry.record
        protocol = {
            name: json.dumps(value) if isinstance(value, list | dict) else value
            for name, value in record.protocol.model_dump(exclude={"images"}).items()
        }
        cost = {
            "encode_seconds": record.encode_seconds,
            "method_seconds": record.outcome.method_seconds,
            "peak_gigabytes": record.outcome.peak_gigabytes,
            "dropped_updates": record.dropped_updates,
            **({f"needle_{name}": n for name, n in record.needle._asdict().items()} if record.needle else {}),
            **(dict(record.set_aside) if record.set_aside else {}),
        }
        for part, scores in {"all": record.scores, **record.parts}.items():
            figures = {**scores.model_dump(), "gain": scores.gain, **(cost if part == "all" else {})}
            rows.append(
                {
                    "set": record.protocol.set,
                    "name": entry.name,
                    "part": part,
                    **{k: round(v, 4) if isinstance(v, float) else v for k, v in figures.items()},
                    **protocol,
                    **record.environment,
                    "record": f"runs/{record.protocol.key()}.json",
                }
            )
    return rows


def warnings_about(entries: Sequence[Entry]) -> list[str]:
    lines = []
    for entry in entries:
        record, where = entry.record, entry.keys()["Set"]
        if unreadable := record.outcome.predictions.count(-1):
            lines.append(f"warning: {where}: left out {unreadable:,} of its images, which could not be read")
        if record.dropped_updates:
            lines.append(
                f"warning: {entry.name} on {where}: {record.dropped_updates:,} updates were not finite"
            )
    return list(dict.fromkeys(lines))


def signed(value: float, places: int = 2) -> str:
    return f"{round(value, places) + 0.0:+.{places}f}"


def _cells(scores: Scores) -> list[str]:
    return [
        f"{scores.images:,}",
        f"{scores.accuracy:.2f}",
        f"{scores.class_mean:.2f}",
        f"{scores.zero_shot:.2f}",
        signed(scores.gain),
        f"{signed(scores.gain_low, 1)} to {signed(scores.gain_high, 1)}",
        f"{scores.calibration_error:.1f}",
    ]
