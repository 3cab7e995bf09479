"""What the benchmark's pictures share."""

from pathlib import Path
from typing import Any

from sealegs.atomic import write_atomically
from sealegs.extras import import_extra

BLUE, ORANGE, GREY = "#0072b2", "#d55e00", "#666666"


def figure_type() -> Any:
    """pyplot is not used, since it would pick a backend and keep every figure."""
    return import_extra("bench", "matplotlib.figure", "drawing a figure").Figure


def save_figure(figure: Any, stem: Path) -> list[Path]:
    paths = [stem.with_suffix(suffix) for suffix in (".png", ".pdf")]
    for path in paths:
        with write_atomically(path) as file:
            figure.savefig(file, format=path.suffix[1:], dpi=130)
    return paths
