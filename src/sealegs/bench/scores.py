"""Scores what a method said of a stream against the stream's labels."""

import numpy as np

from sealegs.bench.records import Needle, Outcome, Scores, SetAside
from sealegs.bench.sets import NO_CLASS
from sealegs.bench.streams import CONTINUAL, Indices, Stream
from sealegs.errors import SealegsError
from sealegs.scoring import metrics


def score_whole(stream: Stream, outcome: Outcome) -> Scores:
    if (scores := _score(stream, outcome, np.arange(len(stream)))) is None:
        raise SealegsError(f"no image of {stream.set.name} could be read")
    return scores


def score_parts(stream: Stream, outcome: Outcome) -> dict[str, Scores]:
    places = {} if stream.rare is None else {"rare frames": stream.rare}
    if stream.kind == CONTINUAL:
        end = 0
        for number, (part, rows) in enumerate(stream.parts, start=1):
            places[f"{number}. {part.corruption}"] = np.arange(end, end := end + len(rows))
    return {name: scores for name, each in places.items() if (scores := _score(stream, outcome, each))}


def count_needle(stream: Stream, outcome: Outcome) -> Needle | None:
    if stream.needle is None:
        return None
    own = (stream.labels == stream.needle) & (np.array(outcome.predictions) >= 0)
    called = [
        np.array(each) == stream.needle for each in (outcome.predictions, outcome.zero_shot_predictions)
    ]
    return Needle(int(own.sum()), *(int(np.sum(each & rows)) for rows in (own, ~own) for each in called))


def count_set_aside(stream: Stream, outcome: Outcome) -> SetAside:
    predictions = np.array(outcome.predictions)
    strangers, right = ((predictions >= 0) & (stream.labels == each) for each in (NO_CLASS, predictions))
    return SetAside(
        strangers=int(strangers.sum()),
        strangers_set_aside=int(strangers[outcome.set_aside].sum()),
        right=int(right.sum()),
        right_set_aside=int(right[outcome.set_aside].sum()),
    )


def _score(stream: Stream, outcome: Outcome, places: Indices) -> Scores | None:
    """Strangers and unreadable images are left out, for the method and for zero-shot alike."""
    predictions = np.array(outcome.predictions)
    if not len(places := places[(predictions[places] >= 0) & (stream.labels[places] != NO_CLASS)]):
        return None
    labels = stream.labels[places]
    hits, baseline = predictions[places] == labels, np.array(outcome.zero_shot_predictions)[places] == labels
    low, high = metrics.gain_interval([(hits, baseline)])
    return Scores(
        images=len(places),
        accuracy=metrics.accuracy(hits),
        class_mean=metrics.class_mean(hits, labels),
        zero_shot=metrics.accuracy(baseline),
        zero_shot_class_mean=metrics.class_mean(baseline, labels),
        gain_low=low,
        gain_high=high,
        calibration_error=metrics.calibration_error(hits, np.array(outcome.confidences)[places]),
    )
