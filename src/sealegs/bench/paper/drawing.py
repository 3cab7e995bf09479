"""An ablation as a picture: one panel a model."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sealegs.bench.figures import BLUE, GREY, ORANGE, figure_type, save_figure
from sealegs.bench.paper.ablations import Ablation, Panel

_PANEL_INCHES = 5.2
_NOTE_COLUMNS = 78


def draw(title: str, ablation: Ablation, panels: Sequence[Panel], stem: Path) -> list[Path]:
    wrap = textwrap.TextWrapper(_NOTE_COLUMNS, break_on_hyphens=False).wrap
    notes = [[line for note in panel.notes() for line in wrap(note)] for panel in panels]
    note_inches = 0.15 * max(map(len, notes))
    figure = figure_type()((_PANEL_INCHES * max(len(panels), 1.5), 3.9 + note_inches), layout="constrained")
    plots, texts = figure.subplots(2, len(panels), squeeze=False, height_ratios=[2.9, note_inches])
    for plot, text, panel, lines in zip(plots, texts, panels, notes, strict=True):
        _plot(plot, ablation, panel)
        text.set_axis_off()
        text.text(0, 1, "\n".join(lines), va="top", size=7.5, color=GREY, parse_math=False)
    figure.suptitle(title, weight="bold")
    handles, labels = plots[0].get_legend_handles_labels()
    figure.legend(
        handles, labels, loc="outside lower center", ncols=min(4, 2 * len(panels)), fontsize=8, frameon=False
    )
    return save_figure(figure, stem)


def _plot(plot: Any, ablation: Ablation, panel: Panel) -> None:
    places, points = np.arange(len(panel.points)), panel.points
    accuracies = np.array([point.accuracy for point in points])
    papers = list(ablation.values).index(ablation.papers_best)
    halves = [(point.interval[1] - point.interval[0]) / 2 if point.interval else 0 for point in points]
    ordered = not isinstance(ablation.papers_best, str)
    plot.errorbar(
        places,
        accuracies,
        halves,
        fmt="o-" if ordered else "o",
        color=BLUE,
        elinewidth=0.8,
        capsize=3,
        label="SCP, with the 95% interval against the paper's best",
    )
    ring = {"ms": 13, "mfc": "none", "mec": BLUE}
    plot.plot(papers, accuracies[papers], "o", **ring, label="The paper's best")
    teacher = [point.teacher for point in points]
    plot.plot(places, teacher, "--", color=ORANGE, label="Zero-shot, same fixed list")
    plot.plot(places, [panel.one_prompt] * len(places), ":", color=GREY, label="Zero-shot, one prompt")
    backing = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.6}
    for place, accuracy in zip(places, accuracies, strict=True):
        at = {"xytext": (9, -11), "textcoords": "offset points"}
        plot.annotate(f"{accuracy:.1f}", (place, accuracy), **at, size=8, color=BLUE, bbox=backing)
    plot.set_xticks(places, [_tick(point.value) for point in points])
    plot.set(xlabel=ablation.axis, ylabel="Mean accuracy (%)", xlim=(-0.4, len(places) - 0.4))
    plot.margins(y=0.15)
    plot.set_title(
        Path(panel.model).name if Path(panel.model).is_absolute() else panel.model, parse_math=False
    )
    plot.spines[["top", "right"]].set_visible(False)


def _tick(value: float | str) -> str:
    return {"gaussian": "Gaussian", "ema": "EMA", "bma": "BMA"}.get(str(value), str(value))
