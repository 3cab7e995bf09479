"""A row for each stretch of a clip that has one label."""

import codecs
import csv
import os
from itertools import groupby
from pathlib import Path

from sealegs.atomic import write_atomically
from sealegs.inputs.source import TIME_MARK, Inputs
from sealegs.outputs.destinations import check_segments
from sealegs.outputs.table import as_text
from sealegs.result import Result
from sealegs.tally import Tally


def write_segments(result: Result | Tally, images: Inputs, path: str | os.PathLike[str]) -> None:
    """Write the clip, start, end, label and mean confidence of each stretch of one label, as `--segments`.

    A frame with no label ends a stretch, and is in none. Nor is an image that is no frame.

    Args:
        result: What a classifier returned for `images`.
        images: The same source again. It must have clips, or be an embedding file that was made of some.
        path: A .csv file. It appears whole or not at all.

    Raises:
        SealegsError: The file cannot be written, or `images` are not the result's or have no clips.

    Example:
        >>> clip = open_source("gate.mp4", fps=2)
        >>> write_segments(classifier.fit_predict(clip), clip, "segments.csv")
    """
    tally = Tally.of(result)
    check_segments(path := Path(path), source := tally.source_of(images))
    codes, confidences = tally.final(), tally.confidences
    frames = (
        (item.id.rpartition(TIME_MARK)[0], row, item.frame)
        for row, item in tally.items_of(source)
        if item.frame
    )
    with write_atomically(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file))
        writer.writerow(["path", "start", "end", "label", "confidence"])
        for (clip, code), stretch in groupby(frames, lambda each: (each[0], codes[each[1]])):
            if 0 <= code < len(tally.labels):
                _, rows, shown = zip(*stretch, strict=True)
                times, confidence = (shown[0].time, shown[-1].end), confidences[list(rows)].mean()
                label = as_text(tally.labels[code])
                writer.writerow(
                    [as_text(clip, "./"), *(f"{t:.3f}" for t in times), label, f"{confidence:.4f}"]
                )
