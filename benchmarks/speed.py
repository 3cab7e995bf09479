"""From image files to labels: plain open_clip, SCP as released, our SCP and our default, taking turns.

python benchmarks/speed.py FOLDER_OF_JPEGS
"""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import contenders
import numpy as np
import open_clip
import torch
from labelled import hardware, print_header, print_row
from PIL import Image

from sealegs import Classifier
from sealegs.model.backbones import PAPER_MODELS

TITLES = {
    "plain": "(a) open_clip",
    "released": "(b) SCP as released",
    "scp": "(c) scp",
    "default": "(d) keel",
}
BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
PARTS = ("rates", "card")


@contextmanager
def started(name, backbone, class_count, device):
    """A new process, as a function from files to seconds, seconds since its start, peak GB and precision."""
    classes = open_clip.IMAGENET_CLASSNAMES[:: 1000 // class_count][:class_count]
    command, began = [sys.executable, "-W", "ignore", contenders.__file__], time.time()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def label(files, batch=1):
            print(json.dumps([list(map(str, files)), batch]), file=process.stdin, flush=True)
            seconds, finished, *rest = json.loads(process.stdout.readline())
            return seconds, finished - began, *rest

        print(json.dumps([name, backbone, classes, device]), file=process.stdin, flush=True)
        yield label


def best_batch(backbone, files, device):
    """Larger sizes are tried until two running are slower than the best."""
    rates = {}
    with started("plain", backbone, 10, device) as label:
        label(files[:4], 4)
        for size in BATCH_SIZES:
            images = files[: max(size, 16)]
            rates[size] = len(images) / min(label(images, size)[0] for _ in range(2))
            if size >= 4 * (best := max(rates, key=rates.get)) and size >= 16:
                break
    print(
        f"{backbone}, open_clip by batch size:", {s: round(r, 1) for s, r in rates.items()}, file=sys.stderr
    )
    return best


def rates(files, options):
    print_header("Model", "Classes", "Contender", "Images a second", "Over (a)", "Peak GB", "First label, s")
    for backbone in options.models:
        batch = options.batch or best_batch(backbone, files, options.device)
        for class_count in options.classes:
            compare(files, (backbone, class_count, options.device), batch, options)


def compare(files, setting, batch, options):
    without = options.without if setting[0] in PAPER_MODELS else ("released", "scp")
    names = [name for name in TITLES if name not in without]
    # A batch of (b) takes minutes on a CPU. It labels no image sooner, and it runs in one round alone.
    images = {"plain": max(48, 4 * batch), "released": 100, "scp": 200, "default": options.files}
    firsts, seconds, last, running = defaultdict(list), defaultdict(list), {}, {}
    for name in {"scp", "default"} & {*names}:
        with started(name, *setting) as label:
            label(files[:1])
    for _ in range(options.starts - 1):
        for name in ("plain", "default"):
            with started(name, *setting) as label:
                firsts[name].append(label(files[:1])[1])
    with ExitStack() as processes:
        for name in names:
            if name != "released":
                running[name] = processes.enter_context(started(name, *setting))
                firsts[name].append(running[name](files[:1])[1])
        for turn in range(options.rounds):
            for name in names:
                if name != "released":
                    last[name] = running[name](files[: images[name]], batch)
                elif turn == options.rounds // 2:
                    with started(name, *setting) as label:
                        last[name] = label(files[: images[name]], batch)
                        firsts[name].append(last[name][1])
                        # A GPU's first batch also loads its kernels.
                        if options.device != "cpu":
                            last[name] = label(files[: images[name]], batch)
                else:
                    continue
                seconds[name].append(last[name][0])
    rate = {name: len(files[: images[name]]) / median(seconds[name]) for name in names}
    for name in names:
        title = f"{TITLES[name]}, {last[name][3]}" + (f", batch {batch}" if name == "plain" else "")
        figures = (rate[name], rate[name] / rate["plain"], last[name][2])
        print_row(*setting[:2], title, *(f"{x:.2f}" for x in figures), f"{median(firsts[name]):.1f}")


def card(files, options):
    """SCP on 50,000 decoded images at 1,000 classes."""
    if "cuda" not in options.device:
        print("SCP on 50,000 decoded images was not run: it needs CUDA.")
        return
    classifier = Classifier(open_clip.IMAGENET_CLASSNAMES, "scp", device=options.device)
    frames = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    classifier.step(frames[:200])
    began = time.perf_counter()
    labelled = sum(map(len, classifier.iter_step(islice(cycle(frames), 50_000))))
    seconds, peak = time.perf_counter() - began, torch.cuda.max_memory_reserved() / 1e9
    print(f"SCP on {labelled:,} decoded images at 1,000 classes: {seconds:.1f} s and {peak:.2f} GB.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="with 200 or more JPEGs, at any depth")
    parser.add_argument("--models", nargs="+", default=[*contenders.BACKBONES], choices=contenders.BACKBONES)
    parser.add_argument("--classes", nargs="+", type=int, default=[10, 100, 1000])
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--without", nargs="+", default=[], choices=["released", "scp"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--files", type=int, default=200, help="in each of keel's turns")
    parser.add_argument("--batch", type=int, help="open_clip's; by default the quickest is looked for")
    parser.add_argument("--starts", type=int, default=1, help="how often (a) and (d) start afresh")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    files = sorted(file for file in options.folder.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg"))
    if len(files) < 200:
        parser.error(f"{options.folder} holds {len(files)} JPEGs, and 200 are needed")
    random.Random(0).shuffle(files)
    print(hardware(options.device))
    for part in options.parts:
        print()
        {"rates": rates, "card": card}[part](files[:1024], options)


if __name__ == "__main__":
    main()
