"""What `sequence` does to one frame with an animal in it, among the frames of a still camera.

python benchmarks/keel_visitors.py DATA
"""

import sys
from pathlib import Path

import numpy as np
from image_sets import read_set
from labelled import print_header, print_row
from PIL import Image

from sealegs import Classifier

ANIMALS = ["elephant", "kangaroo", "llama", "panda", "rooster", "flamingo"]
SCENES = ["bonsai", "lotus", "ketch", "pagoda", "pyramid", "windsor_chair", "joshua_tree", "minaret"]
FRAMES_A_SCENE, FRAMES_BETWEEN_VISITS = 50, 8


def feed(data: Path):
    """Yield each frame with its class. The camera shakes a little, and its sensor has noise."""
    files, random = read_set(data, "caltech101").files, np.random.default_rng(0)

    def photo(name: str, side: int) -> Image.Image:
        own = [file for file in files if file.parent.name == name]
        return Image.open(own[random.integers(len(own))]).convert("RGB").resize((side, side))

    for scene in SCENES:
        still = photo(scene, 340)
        for number in range(1, FRAMES_A_SCENE + 1):
            left, top = random.integers(20, size=2).tolist()
            frame, label = still.crop((left, top, left + 320, top + 320)), scene
            if number % FRAMES_BETWEEN_VISITS == 0:
                label, side = str(random.choice(ANIMALS)), int(random.integers(110, 200))
                frame.paste(photo(label, side), tuple(random.integers(320 - side, size=2).tolist()))
            yield (
                (np.asarray(frame) + random.normal(0, 4, (320, 320, 3))).clip(0, 255).astype(np.uint8),
                label,
            )


def main(data: Path) -> None:
    (frames, labels), classes = zip(*feed(data), strict=True), [*ANIMALS, *SCENES]
    encoded, visits = Classifier(classes).encode(frames), np.isin(labels, ANIMALS)
    print_header("Method", f"Of {visits.sum()} animals, found", f"Of {(~visits).sum()} other frames, right")
    for title, classifier in {
        "zero-shot": Classifier(classes, "zero-shot"),
        "keel": Classifier(classes),
        "keel with `sequence`": Classifier(classes, sequence=True),
    }.items():
        right = np.array(classifier.step(encoded, flush=True).labels) == labels
        print_row(title, right[visits].sum(), right[~visits].sum())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
