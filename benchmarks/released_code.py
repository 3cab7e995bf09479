"""How far SCP, with the released code's settings, is from a recorded run of that code.

python benchmarks/released_code.py DATA
"""

import json
import sys
from pathlib import Path

import numpy as np
from labelled import read_stream

from sealegs import Classifier, Embeddings

RELEASED_SETTINGS = {"grad_weight": 0, "averaging": "none", "lr": 1e-5, "templates": 60, "max_grad_norm": 0}


def compare(data: Path, model: object = "ViT-B/16") -> tuple[dict[int, float], float]:
    """The largest difference in the prompt after each recorded step, and the share of equal predictions."""
    recorded = json.loads((data / "reference" / "scp-released.json").read_text())
    stream = read_stream(data, recorded["set"])
    classifier = Classifier(stream.classes, "scp", model, **RELEASED_SETTINGS)
    differences, predictions = {}, []
    for step, result in enumerate(classifier.iter_step(Embeddings(stream.embeddings)), start=1):
        predictions.extend(result.indices)
        if expected := recorded["prompt_after_step"].get(str(step)):
            differences[step] = float(np.abs(classifier.method.prompt.context.cpu().numpy() - expected).max())
    return differences, float(np.mean(np.equal(predictions, recorded["predictions"])))


if __name__ == "__main__":
    differences, agreement = compare(Path(sys.argv[1]))
    for step, difference in differences.items():
        print(f"prompt after step {step}: largest difference {difference:.1e}")
    print(f"equal predictions: {agreement:.2%}")
