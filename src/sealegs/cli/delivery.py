"""All that `classify` makes of its results: the table, the summary, the report and the class folders."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from sealegs.atomic import remove_drafts, write_atomically
from sealegs.bench.truth import judge, read_truth
from sealegs.classifier import Classifier
from sealegs.cli.destinations import (
    check_apart,
    check_output,
    check_replaceable_parquet,
    check_replaceable_state,
    check_tree,
)
from sealegs.cli.terminal import say, show_progress, show_status
from sealegs.inputs.images import ImageSource
from sealegs.inputs.source import Source
from sealegs.outputs.report import Report
from sealegs.outputs.summary import ReadSummary, adaptation_lines, class_lines
from sealegs.outputs.table import TABLE_SUFFIXES, write_table
from sealegs.outputs.tally import Tally
from sealegs.outputs.tree import write_tree
from sealegs.progress import Progress
from sealegs.result import Result


@dataclass(frozen=True)
class Delivery:
    names: list[str]
    """The source, as it was typed."""
    source: Source
    table: Path | None
    top_k: int
    min_confidence: float
    report: Path | None
    tree: Path | None
    link: bool
    truth: Path | None
    state: Path | None
    stdout: TextIO

    def check(self, other_inputs: Iterable[Path | None]) -> None:
        inputs = [*self.source.containers, self.truth, *other_inputs]
        if self.table:
            check_output(self.table, TABLE_SUFFIXES, inputs)
            check_replaceable_parquet(self.table, of_embeddings=False)
        if self.report:
            check_output(self.report, [".html"], inputs)
        if self.tree:
            check_tree(self.tree, self.names, self.source, link=self.link)
        if self.state:
            check_replaceable_state(self.state)
        check_apart(self._outputs())

    def deliver(
        self, classifier: Classifier, label: Callable[[Progress], Iterator[Result]], files: ReadSummary
    ) -> None:
        with show_status("Finding the images that have true labels"):
            truth = read_truth(self.truth, self.source, classifier.classes) if self.truth else None
        for output in self._outputs():
            remove_drafts(output)
        tally, dropped_before = Tally(classifier.classes, self.min_confidence), classifier.dropped_updates
        # A bar would draw over a table that is going to the same terminal.
        with show_progress(bar=bool(self.table) or not self.stdout.isatty()) as progress:
            self._write_table(map(tally.add, files.counting(label(progress))), classifier)
            verdict = judge(truth, tally, classifier.method_name) if truth else None
            if self.report:
                title = self.names[0] + (f" and {len(self.names) - 1:,} more" if self.names[1:] else "")
                setting = f"{classifier.method_name} on {classifier.model.name}"
                title = "Standard input" if title == "-" else title
                Report(title, setting, self.source, files, tally, verdict).write(self.report, progress)
            if self.tree and isinstance(self.source, ImageSource):
                write_tree(self.source, tally, self.tree, progress, link=self.link)
        # Last, so that a killed run that is typed again does not learn from its images twice.
        if self.state:
            classifier.save(self.state)
        say(files.headline("Labelled", classifier.model), *class_lines(tally))
        if classifier.learns:
            say(*adaptation_lines(tally, classifier.method_name, classifier.dropped_updates - dropped_before))
        say(*files.file_lines())
        if truth:
            say(*(verdict.lines() if verdict else ["No image with a true label could be read."]))

    def _outputs(self) -> list[Path]:
        return [path for path in (self.table, self.report, self.tree, self.state) if path]

    def _write_table(self, results: Iterable[Result], classifier: Classifier) -> None:
        labels, suffix = (
            [spec.label for spec in classifier.classes],
            self.table.suffix if self.table else ".csv",
        )
        with write_atomically(self.table) if self.table else nullcontext(self.stdout.buffer) as file:
            try:
                write_table(results, file, suffix, labels, min(self.top_k, len(labels)))
            except BrokenPipeError:
                if unwritten := ", ".join(map(str, self._outputs())):
                    say(f"error: the table's reader stopped early, so {unwritten} was not saved")
                raise
