"""`sealegs demo`"""

from sealegs.cli.arguments import DeviceOption, ModelOption
from sealegs.cli.terminal import show_progress, show_status
from sealegs.methods import DEFAULT_METHOD
from sealegs.model.backbones import DEFAULT_MODEL


def demo(model: ModelOption = None, device: DeviceOption = "auto") -> None:
    """Label the sample images that ship with sealegs, and score zero-shot and adapted labels."""
    from sealegs.bench.demo import CLASSES, CREDIT, load_sample, score_demo
    from sealegs.model.loading import load_model

    with show_status("Loading the model (the first run downloads it)"):
        loaded = load_model(DEFAULT_MODEL if model is None else model, device=device)
    sample = load_sample()
    count = len(sample.labels)
    print(f"Labelling {count} random test images of {CREDIT},")
    print(f"from {len(CLASSES)} class names alone, with {loaded.name} on {loaded.device}.\n", flush=True)
    with show_progress() as progress:
        scores = score_demo(sample, loaded, DEFAULT_METHOD, progress)
    for name, right in scores.items():
        print(f"  {name:<26}{right / count:>7.1%}  ({right} of {count})")
    print('\nOn your own images: sealegs classify FOLDER --classes "forest,river" -o labels.csv')
