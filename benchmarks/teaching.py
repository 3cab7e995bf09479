"""What answers do beside accuracy, and how often --min-accuracy keeps its promise.

python benchmarks/teaching.py corrections|none|names|confidence|audits FILE.parquet...
"""

import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from labelled import EmbeddedSet, print_header, print_row

from sealegs import (
    Classifier,
    Embeddings,
    Tally,
    WeakMatchWarning,
    draw_audit,
    find_threshold,
    load_model,
)
from sealegs.scoring.metrics import accuracy, calibration_error

DRAWS, MOST_IMAGES, AUDITS = 5, 1000, 500

model_named = cache(load_model)


def read(file: Path) -> EmbeddedSet:
    table = pq.read_table(file)
    classes = file.with_suffix(".classes.txt").read_text().splitlines()
    embeddings = np.stack(table["embedding"].to_numpy())
    return EmbeddedSet(
        table.schema.metadata[b"model"].decode(), classes, embeddings, table["label"].to_numpy()
    )


def halves(whole: EmbeddedSet, draw: int):
    rows = np.random.default_rng(draw).permutation(len(whole.labels))[:MOST_IMAGES]
    return rows, *np.split(rows, [len(rows) // 2])


def fitted(whole: EmbeddedSet, classes: list[str], rows: np.ndarray, **options) -> Classifier:
    return Classifier(classes, model=model_named(whole.model), **options).fit(
        Embeddings(whole.embeddings[rows])
    )


def taught(keel: Classifier, whole: EmbeddedSet, rows: np.ndarray, names) -> Classifier:
    return keel.copy().teach(Embeddings(whole.embeddings[rows]), [names[k] for k in whole.labels[rows]])


def table(heads: list[str], files: list[Path], measure) -> None:
    """`measure` gives a row of figures for one draw of one set."""
    print_header("Set", *heads)
    rows = []
    for file in files:
        whole = read(file)
        rows.append(np.mean([measure(whole, draw) for draw in range(DRAWS)], axis=0))
        print_row(file.stem, *(f"{each:.1f}" for each in rows[-1]))
    print_row("Mean", *(f"{each:.1f}" for each in np.mean(rows, axis=0)))


def corrections(files: list[Path]) -> None:
    """The user answers only labels that are wrong, as far as the half has any."""

    def measure(whole: EmbeddedSet, draw: int) -> list[float]:
        rows, pool, scored = halves(whole, draw)
        keel, images = fitted(whole, whole.classes, rows), Embeddings(whole.embeddings[scored])
        wrong = pool[keel.predict(Embeddings(whole.embeddings[pool])).indices != whole.labels[pool]]
        each = (taught(keel, whole, wrong[:count], whole.classes) for count in (0, 3, 10, 30, 100))
        return [accuracy(one.predict(images).indices == whole.labels[scored]) for one in each]

    table(["No corrections", "3", "10", "30", "100"], files, measure)


def none(files: list[Path]) -> None:
    """Half of the classes are off the list, and all their images stay, as strangers."""

    def measure(whole: EmbeddedSet, draw: int) -> list[float]:
        listed = np.sort(
            np.random.default_rng([draw, 1]).permutation(len(whole.classes))[: len(whole.classes) // 2]
        )
        names = [name if k in listed else None for k, name in enumerate(whole.classes)]
        rows, pool, scored = halves(whole, draw)
        keel, is_own = fitted(whole, [whole.classes[k] for k in listed], rows), np.isin(whole.labels, listed)
        images, true = (
            Embeddings(whole.embeddings[scored]),
            np.array([names[k] for k in whole.labels[scored]]),
        )
        of_classes = pool[is_own[pool]][: len(listed)]
        slipped = pool[~is_own[pool] & (keel.predict(Embeddings(whole.embeddings[pool])).indices >= 0)]
        figures = []
        for answered in (
            [],
            of_classes,
            pool[~is_own[pool]][:10],
            slipped[:10],
            [*of_classes, *slipped[:10]],
        ):
            result = (taught(keel, whole, np.array(answered), names) if len(answered) else keel).predict(
                images
            )
            right = (np.array(result.labels) == true)[is_own[scored]]
            figures += [accuracy(result.indices[~is_own[scored]] >= 0), accuracy(right)]
        return figures

    cases = ["No answers", "One a class", "Ten strangers", "Ten that slipped", "Those and one a class"]
    table([head for case in cases for head in (f"{case}: slip", "own right")], files, measure)


def names(files: list[Path]) -> None:
    """The classes are known only by their examples."""

    def measure(whole: EmbeddedSet, draw: int) -> list[float]:
        numbers = np.random.default_rng(0).permutation(9000) + 1000
        parts, (rows, pool, scored) = (
            [f"part {n}" for n in numbers[: len(whole.classes)]],
            halves(whole, draw),
        )
        keel, counts = fitted(whole, parts, rows), [len(parts), 4 * len(parts)]
        chosen = pool[keel.suggest(Embeddings(whole.embeddings[pool]), counts[-1])]
        each = [
            keel,
            *(taught(keel, whole, order[:count], parts) for order in (pool, chosen) for count in counts),
        ]
        images = Embeddings(whole.embeddings[scored])
        return [accuracy(one.predict(images).indices == whole.labels[scored]) for one in each]

    table(["No answers", "Random: 1 a class", "4", "Chosen: 1", "4"], files, measure)


def confidence(files: list[Path]) -> None:
    counts = (0.25, 1, 4, 16)

    def measure(whole: EmbeddedSet, draw: int) -> list[float]:
        rows, pool, scored = halves(whole, draw)
        keel, images, errors = fitted(whole, whole.classes, rows), Embeddings(whole.embeddings[scored]), []
        for count in (0, *counts):
            answered = pool[: round(count * len(whole.classes))]
            result = taught(keel, whole, answered, whole.classes).predict(images)
            errors.append(calibration_error(result.likeliest == whole.labels[scored], result.confidences))
        return errors

    table(["Calibration error: no answers", *(f"{count} a class" for count in counts)], files, measure)


def audits(files: list[Path]) -> None:
    """An audit that keeps no label keeps its promise, so the share of those stands beside it."""
    print_header(
        "Set", "Accuracy", "Checks", "Promise kept", "Kept none", "Labels kept", "With every label known"
    )
    for file in files:
        whole = read(file)
        keel, images = (
            fitted(whole, whole.classes, np.arange(len(whole.labels))),
            Embeddings(whole.embeddings),
        )
        answered = np.array(keel.suggest(images, min(4 * len(whole.classes), len(images) // 5)))
        result = taught(keel, whole, answered, whole.classes).predict(images)
        tally, truth = Tally([result]), [whole.classes[k] for k in whole.labels]
        labelled = np.array(result.statuses) == "labelled"
        hits, confidences = (result.indices == whole.labels)[labelled], result.confidences[labelled]
        best = find_threshold(tally, images, dict(enumerate(truth)), 0.95).kept / len(hits)
        for checks in (150, 400):
            samples = (draw_audit(tally, checks, seed=seed) for seed in range(AUDITS))
            levels = (find_threshold(tally, images, {r: truth[r] for r in rows}, 0.95) for rows in samples)
            kept = [hits[confidences >= level.confidence] for level in levels]
            shares = [[each.sum() >= 0.95 * len(each), not len(each), len(each) / len(hits)] for each in kept]
            figures = (f"{100 * share:.1f}" for share in (*np.mean(shares, axis=0), best))
            print_row(file.stem, f"{accuracy(hits):.1f}", checks, *figures)


if __name__ == "__main__":
    warnings.simplefilter("ignore", WeakMatchWarning)
    parts = {part.__name__: part for part in (corrections, none, names, confidence, audits)}
    parts[sys.argv[1]]([Path(each) for each in sys.argv[2:]])
