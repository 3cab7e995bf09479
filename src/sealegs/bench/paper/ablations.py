"""Figures 1a, 1b, 2 and 3: SCP with one option varied at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sealegs.bench.finding import DataFolders, MissingSetError
from sealegs.bench.paper.scenarios import ALL_SCENARIOS, OTHER_SETS, Found, Scenario
from sealegs.bench.records import Record
from sealegs.bench.report import Entry, method_label, signed
from sealegs.bench.runner import Contender, Runner
from sealegs.bench.streams import Stream, draw_stream
from sealegs.bench.tables import Table
from sealegs.scoring import metrics


@dataclass(frozen=True)
class Ablation:
    axis: str
    option: str
    values: Sequence[float | str]
    papers_best: float | str
    scenarios: Sequence[Scenario] = ALL_SCENARIOS


ABLATIONS = {
    "1a": Ablation("Prompt length in tokens", "prompt_length", (1, 2, 4, 8, 16), 4),
    "1b": Ablation("Averaging", "averaging", ("gaussian", "ema", "bma"), "gaussian"),
    "2": Ablation("Templates in the fixed list", "templates", (0, 10, 20, 30, 40, 50, 60), 10),
    "3": Ablation("Threshold α", "alpha", (0.1, 0.5, 1, 1.5, 2), 1, (OTHER_SETS,)),
}


@dataclass(frozen=True)
class Point:
    """One value of the option. Each scenario weighs the same in a mean, and each set within it."""

    value: float | str
    by_scenario: dict[str, float]
    accuracy: float
    teacher: float
    """This is zero-shot's accuracy with the same fixed list."""
    interval: tuple[float, float] | None
    """This is the interval of the difference from the paper's value, paired by image."""


@dataclass(frozen=True)
class Panel:
    model: str
    found: list[Found]
    limit: int | None
    one_prompt: float
    points: list[Point]
    entries: list[Entry]

    def notes(self) -> list[str]:
        subset = [f"At most {self.limit:,} images of each set."] if self.limit else []
        return [*(f"{found.scenario}: {found.note}." for found in self.found), *subset]


def find_scenarios(ablation: Ablation, data: DataFolders, model: str) -> list[Found]:
    found = [scenario.find(data, model) for scenario in ablation.scenarios]
    if not any(each.sets for each in found):
        try:
            data.find(ablation.scenarios[0].sets[0][0], model=model)
        except MissingSetError as error:
            raise MissingSetError(f"{error}; nor is any other set of the figure, or a stand-in") from error
    return found


def run_panel(ablation: Ablation, runner: Runner, found: list[Found], model: str, limit: int | None) -> Panel:
    present = [each for each in found if each.sets]
    scenarios = np.array([each.scenario for each in present for _ in each.sets])
    weights = [1 / len(present) / len(each.sets) for each in present for _ in each.sets]
    streams = [
        draw_stream(labelled, "shuffled", runner.seed, limit) for each in present for labelled in each.sets
    ]
    contenders = [Contender("zero-shot", {"templates": 1})]
    contenders += [Contender("scp", {ablation.option: value}) for value in ablation.values]
    # A set at a time, so that its class names are encoded once.
    by_set = [[runner.run(stream, contender, model) for contender in contenders] for stream in streams]
    entries = [
        Entry(method_label(contender.method, contender.settings), record)
        for records in by_set
        for contender, record in zip(contenders, records, strict=True)
    ]
    baseline, *by_value = zip(*by_set, strict=True)
    one_prompt = np.dot(weights, [record.scores.accuracy for record in baseline])
    runs = dict(zip(ablation.values, by_value, strict=True))
    points = []
    for value, records in runs.items():
        accuracies = np.array([record.scores.accuracy for record in records])
        pairs = [
            (_hits(stream, record), _hits(stream, papers))
            for stream, record, papers in zip(streams, records, runs[ablation.papers_best], strict=True)
        ]
        points.append(
            Point(
                value,
                {each.scenario: accuracies[scenarios == each.scenario].mean() for each in present},
                np.dot(weights, accuracies),
                np.dot(weights, [record.scores.zero_shot for record in records]),
                None if value == ablation.papers_best else metrics.gain_interval(pairs, weights),
            )
        )
    return Panel(model, found, limit, one_prompt, points, entries)


def _hits(stream: Stream, record: Record) -> metrics.Hits:
    predictions = np.array(record.outcome.predictions)
    hits: metrics.Hits = (predictions == stream.labels)[predictions >= 0]
    return hits


def panel_table(ablation: Ablation, panel: Panel) -> Table:
    papers = next(point for point in panel.points if point.interval is None)
    scenarios = list(papers.by_scenario) if len(papers.by_scenario) > 1 else []
    rows = [
        [
            str(point.value),
            *(f"{point.by_scenario[name]:.2f}" for name in scenarios),
            f"{point.accuracy:.2f}",
            f"{point.teacher:.2f}",
            signed(point.accuracy - papers.accuracy) if point.interval else "",
            " to ".join(map(signed, point.interval or ())),
        ]
        for point in panel.points
    ]
    return Table(
        f"{panel.model}. {' '.join(panel.notes())} Zero-shot with one prompt: {panel.one_prompt:.2f}.",
        [
            ablation.axis,
            *scenarios,
            "Mean",
            "Zero-shot, same list",
            f"Against {papers.value}",
            "95% interval",
        ],
        rows,
    )
