"""Short runs of the command, each a new process, beside plain open_clip and beside importing torch.

python benchmarks/start.py FOLDER_OF_JPEGS [MODEL]

Plain open_clip needs transformers for SigLIP2's tokenizer.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import contenders

CLASSES = [
    "face",
    "leopard",
    "motorbike",
    "accordion",
    "airplane",
    "anchor",
    "ant",
    "barrel",
    "bass",
    "beaver",
]
CACHED, ROUNDS = 1000, 3


def timed(*arguments, given=""):
    """The seconds from start to exit, and the peak GB."""
    began, quiet = time.perf_counter(), subprocess.DEVNULL
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, text=True)
    process.stdin.write(given)
    process.stdin.close()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def main(source, model="SigLIP2"):
    files = sorted(Path(source).rglob("*.jpg"))
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "photos")).mkdir()
        for number, file in enumerate(files[:CACHED]):
            shutil.copy(file, folder / f"{number}.jpg")

        def classify(what, cache=Path(scratch, "cache")):
            flags = ["--classes", ",".join(CLASSES), "--model", model, "--cache", cache]
            return timed("-m", "sealegs", "classify", what, *flags, "-o", Path(scratch, "labels.csv"))

        def plain(file):
            lines = (["plain", model, CLASSES, "cpu"], [[str(file)], 1])
            return timed(contenders.__file__, given="".join(json.dumps(line) + "\n" for line in lines))

        classify(folder)
        runs = {
            "Importing torch": lambda _: timed("-c", "import torch"),
            "Plain open_clip, one image": plain,
            "sealegs, one image, empty cache": lambda file: classify(file, Path(scratch, file.stem)),
            "sealegs, one new image": classify,
            f"sealegs, {CACHED:,} cached images": lambda _: classify(folder),
        }
        turns = [[run(file) for run in runs.values()] for file in files[CACHED : CACHED + ROUNDS]]
    # A child's peak counts its parent's memory at the fork, so this process imports neither torch nor NumPy.
    print("| Run | Seconds | Peak GB |\n|---|---|---|")
    for title, figures in zip(runs, zip(*turns, strict=True), strict=True):
        seconds, gigabytes = map(median, zip(*figures, strict=True))
        print(f"| {title} | {seconds:.2f} | {gigabytes:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
