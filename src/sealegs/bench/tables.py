"""Tables of text, as Markdown and LaTeX, and rows of figures as CSV."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from sealegs.atomic import write_atomically
from sealegs.outputs.table import as_text

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
    "α": r"$\alpha$",
}


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return f"| {' | '.join(map(_markdown, cells))} |"

        rule = "|---" * len(self.header) + "|"
        return "\n".join([_markdown(self.caption), "", line(self.header), rule, *map(line, self.rows), ""])

    def latex(self) -> str:
        """It needs the booktabs package."""

        def line(cells: Sequence[str]) -> str:
            return " & ".join(map(_latex, cells)) + r" \\"

        columns = "".join(
            "r" if all(re.match(r"[-+]?\d|$", row[column]) for row in self.rows) else "l"
            for column in range(len(self.header))
        )
        return "\n".join(
            [
                r"\begin{table*}\centering\scriptsize\setlength{\tabcolsep}{3pt}",
                rf"\caption{{{_latex(self.caption)}}}",
                rf"\begin{{tabular}}{{{columns}}}\toprule",
                line(self.header) + r"\midrule",
                *map(line, self.rows),
                r"\bottomrule\end{tabular}",
                r"\end{table*}",
                "",
            ]
        )


def write_report(stem: Path, tables: Sequence[Table], rows: Sequence[Mapping[str, object]]) -> list[Path]:
    contents = {
        ".md": "\n".join(table.markdown() for table in tables),
        ".tex": "\n".join(table.latex() for table in tables),
        ".csv": _csv(rows),
    }
    for suffix, content in contents.items():
        with write_atomically(stem.with_suffix(suffix)) as file:
            file.write(content.encode())
    return [stem.with_suffix(suffix) for suffix in contents]


def _csv(rows: Sequence[Mapping[str, object]]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), list({column: None for row in rows for column in row}))
    writer.writeheader()
    writer.writerows({k: as_text(v) if isinstance(v, str) else v for k, v in row.items()} for row in rows)
    return text.getvalue()


def _markdown(text: str) -> str:
    # An underscore inside a word is plain text.
    return re.sub(r"([\\`*|<>\[\]~&$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))
