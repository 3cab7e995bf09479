"""keel's gain over zero-shot where adapting tends to go wrong.

python benchmarks/keel_safety.py DATA [frames] [copies] [swing] [shifts] [held_out] [pairs]
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, product
from pathlib import Path

import numpy as np
from labelled import EmbeddedSet, only_classes, print_header, print_row, read_stream, set_names

from sealegs import Classifier, Embeddings, load_model

COPIES = 10_000
SWING_IMAGES = 20_000
MOST_PAIRS = 20

Trials = Iterator[tuple[str, str, np.ndarray]]
"""The case, the set, and for each scored image: 1 if only keel is right, -1 if only zero-shot is, else 0."""


def changes(
    keel: Classifier, embeddings: np.ndarray, labels: np.ndarray, call: str, reset: bool = True
) -> np.ndarray:
    if reset:
        keel.reset()
    if call == "frames":
        found = np.concatenate([keel.step(Embeddings(row[None])).likeliest for row in embeddings])
    elif call == "step":
        found = keel.step(Embeddings(embeddings), flush=True).likeliest
    else:
        found = getattr(keel, call)(Embeddings(embeddings)).likeliest
    plain = Classifier(keel.classes, "zero-shot", keel.model).predict(Embeddings(embeddings)).indices
    return (found == labels).astype(int) - (plain == labels)


def each_set(data: Path) -> Iterator[tuple[str, EmbeddedSet, Classifier]]:
    for name in set_names(data):
        shuffled = read_stream(data, name)
        model = load_model(shuffled.model)
        yield name, shuffled, Classifier(shuffled.classes, "keel", model)


def frames(data: Path) -> Trials:
    for name, _, keel in each_set(data):
        for kind in ("tail", "few", "small"):
            stream = read_stream(data, name, kind)
            yield f"One frame a call, {kind}", name, changes(keel, stream.embeddings, stream.labels, "frames")


def copies(data: Path) -> Trials:
    for name, stream, keel in each_set(data):
        in_a_block = np.concatenate([np.zeros(COPIES, int), np.arange(len(stream.labels))])
        scattered = np.random.default_rng(0).permutation(in_a_block)
        for case, rows, call in [
            ("Copies first, `step`", in_a_block, "step"),
            ("Copies scattered, `step`", scattered, "step"),
            ("Copies, `fit_predict`", scattered, "fit_predict"),
        ]:
            yield case, name, changes(keel, stream.embeddings[rows], stream.labels[rows], call)[rows > 0]


def swing(data: Path) -> Trials:
    names, random = ("cifar100", "cifar100-noise"), np.random.default_rng(0)
    sets = [read_stream(data, name) for name in names]
    spells = np.geomspace(100, 2_000, 40).astype(int)
    sides = np.repeat(np.arange(len(spells)) % 2, random.permutation(spells))[:SWING_IMAGES]
    rows = random.integers(len(sets[0].labels), size=SWING_IMAGES)
    embeddings = np.stack([each.embeddings for each in sets])[sides, rows]
    labels = np.stack([each.labels for each in sets])[sides, rows]
    model = load_model(sets[0].model)
    # The default memory holds both sets whole. A small one has to turn over, as on a real feed.
    for case, options in {"Swing": {}, "Swing, with a memory of 1,024": {"memory": 1024}}.items():
        changed = changes(Classifier(sets[0].classes, "keel", model, **options), embeddings, labels, "step")
        yield from ((case, name, changed[sides == side]) for side, name in enumerate(names))


def shifts(data: Path) -> Trials:
    """It learns from one set of images, and then meets another."""
    clean, noisy = (read_stream(data, name) for name in ("cifar100", "cifar100-noise"))
    everything, seen, model = np.ones(len(clean.labels), bool), clean.labels < 80, load_model(clean.model)
    changes_of_scene = {
        "clean to noisy": (clean.embeddings, noisy, everything),
        "noisy to clean": (noisy.embeddings, clean, everything),
        "80 classes to the other 20": (clean.embeddings[seen], clean, ~seen),
    }
    cases = {
        "`step`": ("step", False),
        "`step` with `sequence`": ("step", True),
        "frozen": ("predict", False),
    }
    for (case, (call, sequence)), name in product(cases.items(), changes_of_scene):
        first, then, rows = changes_of_scene[name]
        keel = Classifier(clean.classes, "keel", model, sequence=sequence).fit(Embeddings(first))
        yield (
            f"A shift, {case}",
            name,
            changes(keel, then.embeddings[rows], then.labels[rows], call, reset=False),
        )


def held_out(data: Path) -> Trials:
    """It learns from half of a set, and then meets the other half."""
    for name, stream, keel in each_set(data):
        keel.fit(Embeddings(stream.embeddings[::2]))
        rest = stream.embeddings[1::2], stream.labels[1::2]
        for case, call in {"frozen": "predict", "still learning": "fit_predict"}.items():
            yield f"The other half of a set, {case}", name, changes(keel, *rest, call, reset=False)


def pairs(data: Path) -> Trials:
    for name, whole, keel in each_set(data):
        present = np.unique(whole.labels).tolist()
        for pair in np.random.default_rng(1).permutation(list(combinations(present, 2)))[:MOST_PAIRS]:
            task = only_classes(whole, pair.tolist())
            of_two = Classifier(task.classes, "keel", keel.model)
            yield "Two classes", name, changes(of_two, task.embeddings, task.labels, "fit_predict")


CHECKS = {check.__name__: check for check in (frames, copies, swing, shifts, held_out, pairs)}


def main(data: Path, checks: list[str]) -> None:
    print_header("Case", "Runs", "Mean gain", "Worst gain", "Worst set", "Harms")
    for check in checks or CHECKS:
        by_case = defaultdict(list)
        for case, name, changed in CHECKS[check](data):
            by_case[case].append((100 * changed.mean(), name, -changed.sum() > max(3, 0.03 * len(changed))))
        for case, runs in by_case.items():
            gains, _, harms = zip(*runs, strict=True)
            print_row(
                case, len(runs), f"{np.mean(gains):+.1f}", f"{min(gains):+.1f}", min(runs)[1], sum(harms)
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
