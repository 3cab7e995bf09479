"""The curves as tables, as rows of figures and as a picture."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sealegs.bench.figures import BLUE, GREY, ORANGE, figure_type, save_figure
from sealegs.bench.tables import Table
from sealegs.bench.teaching.baselines import SETTINGS
from sealegs.bench.teaching.curves import CHOSEN, RANDOM, ZERO_SHOT, Curves, Plan

_STYLES: dict[str, dict[str, Any]] = {
    CHOSEN: {"color": BLUE, "marker": "o"},
    RANDOM: {"color": BLUE, "marker": "o", "linestyle": "--", "markerfacecolor": "white"},
    "ProKeR": {"color": ORANGE, "marker": "s"},
    "logistic regression": {"color": "#009e73", "marker": "^"},
    ZERO_SHOT: {"color": GREY, "linestyle": ":"},
}
_COLUMNS, _PANEL_INCHES = 3, (3.7, 2.9)


def _name(line: str, method: str) -> str:
    if line in SETTINGS:
        return f"{line}, random images, best of {SETTINGS[line]} settings"
    return line if line == ZERO_SHOT else f"{method}, {line}"


def _panels(sets: Sequence[Curves]) -> Iterator[tuple[str, dict[str, NDArray[np.float64]], Curves | None]]:
    if len(sets) > 1:
        means = {line: np.mean([each.accuracies[line] for each in sets], axis=0) for line in _STYLES}
        yield f"Mean of {len(sets)} sets", means, None
    yield from ((each.set, each.accuracies, each) for each in sets)


def _heads(plan: Plan, curves: Curves | None, *, gap: str = " ") -> list[str]:
    """A point at which the half ran out says how many answers it has."""
    heads = [f"{each:g}" for each in plan.answers_a_class]
    for point, answers in enumerate(curves.answers if curves else ()):
        if curves and answers < round(plan.answers_a_class[point] * curves.classes):
            heads[point] += f"{gap}(only {answers / curves.classes:.1f})"
    return heads


def tables_of(sets: Sequence[Curves], method: str, plan: Plan) -> list[Table]:
    wrong = f" {plan.wrong:.0%} of the answers are wrong." if plan.wrong else ""
    tables = []
    for title, accuracies, curves in _panels(sets):
        about = f", {curves.images:,} images with {curves.model}" if curves else ""
        rows = [
            [
                _name(line, method),
                *("" if np.isnan(each) else f"{each:.1f}" for each in accuracies[line].mean(0)),
            ]
            for line in reversed(_STYLES)
        ]
        caption = (
            f"{title}{about}: accuracy (%) on the half that gave no answers, over {plan.draws} draws.{wrong}"
        )
        tables.append(Table(caption, ["Answers a class", *_heads(plan, curves)], rows))
    return tables


def flat_rows(sets: Sequence[Curves], method: str, plan: Plan) -> list[dict[str, object]]:
    return [
        {
            **{"set": each.set, "model": each.model, "line": _name(line, method), "draw": draw},
            **{"answers_a_class": plan.answers_a_class[point], "answers": each.answers[point]},
            **{"share_wrong": plan.wrong, "accuracy": round(float(accuracy), 2)},
        }
        for each in sets
        for line, accuracies in each.accuracies.items()
        for (draw, point), accuracy in np.ndenumerate(accuracies)
        if not np.isnan(accuracy)
    ]


def draw(sets: Sequence[Curves], method: str, plan: Plan, stem: Path) -> list[Path]:
    panels = list(_panels(sets))
    columns = 2 if len(panels) == 4 else min(len(panels), _COLUMNS)
    rows, (width, height) = math.ceil(len(panels) / columns), _PANEL_INCHES
    figure = figure_type()((max(columns, 2) * width, rows * height + 1.1), layout="constrained")
    for place, (title, accuracies, curves) in enumerate(panels, start=1):
        plot, points = figure.add_subplot(rows, columns, place), np.arange(len(plan.answers_a_class))
        for line, style in _STYLES.items():
            means, ends = accuracies[line].mean(axis=0), np.sort(accuracies[line], axis=0)[[0, -1]]
            plot.plot(points, means, label=_name(line, method), markersize=4.5, **style)
            plot.fill_between(points, *ends, color=style["color"], alpha=0.08, linewidth=0)
        plot.set_xticks(points, _heads(plan, curves, gap="\n"), size=8.5)
        plot.set(xlabel="Answers a class", ylabel="Accuracy (%)")
        plot.set_title(title, parse_math=False)
        plot.spines[["top", "right"]].set_visible(False)
    figure.suptitle(f"Accuracy against answers: the mean and the range of {plan.draws} draws", weight="bold")
    handles, labels = plot.get_legend_handles_labels()
    figure.legend(
        handles, labels, loc="outside lower center", ncols=max(columns, 2), fontsize=8, frameon=False
    )
    return save_figure(figure, stem)
