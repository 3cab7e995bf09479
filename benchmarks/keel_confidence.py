"""With default options on whole sets: how right keel's confidence is, what it sets aside, and when it warns.

python benchmarks/keel_confidence.py FILE.parquet...
"""

import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from labelled import print_header, print_row

from sealegs import Classifier, WeakMatchWarning, load_model
from sealegs.bench.sets import read_labelled_file
from sealegs.scoring.metrics import accuracy, calibration_error

SURE = 0.8

model_named = cache(load_model)


def main(files: list[Path]) -> None:
    warnings.simplefilter("ignore", WeakMatchWarning)
    print_header(
        *("Set", "Model", "Zero-shot", "Accuracy", "Confidence", "Calibration error"),
        *("Sure labels", "Right of those", "Right labels set aside", "Warning"),
    )
    for file in files:
        labelled = read_labelled_file(file.stem, file)
        keel = Classifier(labelled.classes, model=model_named(labelled.content.model_name))
        result = keel.fit_predict(labelled.content)
        hits, kept = result.likeliest == labelled.labels, result.indices >= 0
        sure = hits[kept & (result.confidences >= SURE)]
        print_row(
            *(file.stem, result.model, f"{accuracy(result.zero_shot_indices == labelled.labels):.1f}"),
            *(f"{accuracy(hits):.1f}", f"{100 * result.confidences.mean():.1f}"),
            f"{calibration_error(hits, result.confidences):.1f}",
            *(len(sure), f"{accuracy(sure):.1f}" if len(sure) else ""),
            f"{100 * np.mean(~kept[hits]):.2f}",
            "yes" if result.warning else "",
        )


if __name__ == "__main__":
    main([Path(file) for file in sys.argv[1:]])
