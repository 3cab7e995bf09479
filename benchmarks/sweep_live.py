"""The sweep's two long looks at a live feed, both with keel's memory full and 100 classes."""

import http.client
import subprocess
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import psutil
from image_sets import read_set
from labelled import print_header, print_row
from PIL import Image
from speed import started
from sweep_cases import CLIENTS, SEALEGS, STREAMS, model_flags, post, running_service
from sweep_inputs import Inputs

from sealegs import Classifier

FRAMES, FRAMES_FOR_ONE_OF_OPEN_CLIPS = 200, 4
CLASSIFIED = 600


def feed(inputs: Inputs) -> list[Path]:
    """They are of the state's classes, so none is set aside, and no stream meets one twice."""
    files, folder = read_set(inputs.data, "caltech101").files, inputs.store / "mirrored"
    if not folder.exists():
        folder.mkdir()
        for number, place in enumerate(np.random.default_rng(0).permutation(len(files))):
            photo = Image.open(files[place]).convert("RGB").transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            photo.resize((640, 480)).save(folder / f"{number:04}.jpg", quality=90)
    return sorted(folder.iterdir())


def frame(inputs: Inputs, _) -> None:
    """The three take turns on each frame. keel's mean takes in its update, which comes at every 100th."""
    keel = Classifier.load(inputs.full_state, inputs.model)
    ours = {"zero-shot": Classifier(keel.classes, "zero-shot", inputs.model), "keel": keel}
    times, device = defaultdict(list), str(inputs.model.image_device)
    with started("plain", "SigLIP2", 100, device) as plain:
        for number, file in enumerate(feed(inputs)[: FRAMES + 4], start=-4):
            spent = {"open_clip": plain([file])[0]} if number % FRAMES_FOR_ONE_OF_OPEN_CLIPS == 0 else {}
            for name in sorted(ours, reverse=number // FRAMES_FOR_ONE_OF_OPEN_CLIPS % 2 == 0):
                began = time.perf_counter()
                ours[name].step([file.read_bytes()])
                spent[name] = time.perf_counter() - began
            for name in spent if number >= 0 else ():
                times[name].append(1000 * spent[name])
    print_header(
        "One frame a call", "Median ms", "Mean ms", "Worst ms", "Mean over open_clip's", "Over zero-shot's"
    )
    for name in ("open_clip", *ours):
        figures = (f"{measure(times[name]):.0f}" for measure in (np.median, np.mean, np.max))
        ratios = (np.mean(times[name]) / np.mean(times[other]) for other in ("open_clip", "zero-shot"))
        print_row(name, *figures, *(f"{ratio:.2f}" for ratio in ratios))


def classify_rate(inputs: Inputs, files: list[Path]) -> float:
    """Its start is timed with one image, and taken off."""

    def seconds(count: int) -> float:
        words = [*SEALEGS, "classify", *files[:count], "--load-state", inputs.full_state]
        began = time.perf_counter()
        subprocess.run([*words, *model_flags(inputs, inputs.empty_cache())], check=True, capture_output=True)
        return time.perf_counter() - began

    return (CLASSIFIED - 1) / (seconds(CLASSIFIED) - seconds(1))


def service(inputs: Inputs, options) -> None:
    files, sharing, replies = feed(inputs), CLIENTS // STREAMS, []

    def client(number: int) -> None:
        connection = http.client.HTTPConnection("127.0.0.1", port)
        for place in count(number // STREAMS + number % STREAMS * len(files) // STREAMS, sharing):
            if (began := time.perf_counter()) > until:
                return
            status, _ = post(
                connection, f"camera{number % STREAMS}/images", files[place % len(files)].read_bytes()
            )
            replies.append((status, time.perf_counter() - began))

    flags = ["--load-state", inputs.full_state, *model_flags(inputs, inputs.empty_cache())]
    with running_service(*flags) as (process, port), ThreadPoolExecutor(CLIENTS) as clients:
        before, start, memory = classify_rate(inputs, files), time.perf_counter(), []
        until = start + 60 * options.minutes
        jobs = clients.map(client, range(CLIENTS))
        for _ in range(10):
            time.sleep(6 * options.minutes)
            memory.append(round(psutil.Process(process.pid).memory_info().rss / 1e6))
        list(jobs)
        rate, after = len(replies) / (time.perf_counter() - start), classify_rate(inputs, files)
    statuses, waits = zip(*replies, strict=True)
    print_header("Replies", "Images a second", "classify, before and after", "Share", "Median", "99th")
    waits, share = (f"{wait:.2f} s" for wait in np.percentile(waits, [50, 99])), 2 * rate / (before + after)
    print_row(dict(Counter(statuses)), f"{rate:.1f}", f"{before:.1f}, {after:.1f}", f"{share:.0%}", *waits)
    print(f"Each stream took about {len(replies) // STREAMS:,} frames, from {len(files):,} files.")
    print(f"Resident MB after each tenth of the run: {memory}")
