"""Times each feature through each interface, on two sizes of input, beside its floor. It needs Linux.

python benchmarks/sweep.py DATA STORE [--parts table frame service] [--only PATTERN]
"""

import argparse
import ctypes
import gc
import re
import tempfile
import threading
import time
import warnings
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import av
import psutil
import torch
from labelled import hardware, print_header, print_row
from PIL import Image
from sweep_cases import Case, cases
from sweep_inputs import Input, Inputs
from sweep_live import frame, service

SECONDS_BETWEEN_LOOKS = 0.1
CROPS_FOR_A_CORE = 8


def seconds(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def encoding_time(inputs: Inputs) -> float:
    """Give the encoder's seconds for each image, when every core has crops that are ready."""
    encoder = inputs.model.image
    count = CROPS_FOR_A_CORE * max(torch.get_num_threads(), encoder.crops_at_a_time // 4)
    crops = encoder.crop(Image.open(inputs.photos[0])).expand(count, -1, -1, -1)
    return seconds(lambda: encoder.embed(crops).cpu()) / count


def read_bytes(path: Path) -> None:
    files = (
        map(Path, path.read_text().splitlines()) if path.suffix == ".txt" else [path, *path.rglob("*.jpg")]
    )
    for file in files:
        with suppress(IsADirectoryError):
            file.read_bytes()


def decode_alone(clip: Path) -> None:
    with av.open(clip) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass


def floor_of(case: Case, given: Input, encoding: float) -> float:
    if case.state == "cached":
        return seconds(lambda: read_bytes(given.path))
    decoding = seconds(lambda: decode_alone(given.path)) if case.kind == "video" else 0
    on_cpu = not torch.cuda.is_available()
    return (sum if on_cpu else max)([decoding, encoding * given.size])


@contextmanager
def peak_megabytes(*, in_this_process: bool):
    """This is what the work adds to this process, or else all that the product's own processes hold."""
    own, peak, done = psutil.Process(), [0.0], threading.Event()
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    before = own.memory_info().rss

    def look() -> None:
        with suppress(psutil.Error):
            others = [] if in_this_process else own.children(recursive=True)
            held = sum(each.memory_info().rss for each in others if not re.search("chrom|node", each.name()))
            peak[0] = max(peak[0], (own.memory_info().rss - before if in_this_process else held) / 1e6)

    def watch() -> None:
        while not done.wait(SECONDS_BETWEEN_LOOKS):
            look()

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peak
        look()
    finally:
        done.set()
        watcher.join()


def measure(case: Case, inputs: Inputs, size: int) -> tuple[float, float, Input, float]:
    """The machine's pace drifts, so the encoder is timed just before the work and just after it."""
    given = getattr(inputs, case.state)(case.kind, size)
    with chdir(tempfile.mkdtemp(dir=inputs.scratch)), case.work(inputs, given) as work:
        paces = [encoding_time(inputs)] if case.state == "new" else []
        with peak_megabytes(in_this_process=case.interface == "library") as peak:
            spent = seconds(work)
        paces += [encoding_time(inputs)] if paces else []
    return spent, peak[0], given, sum(paces) / 2


def table(inputs: Inputs, options) -> None:
    print_header("Feature", "Interface", "Input", "Images", "Seconds", "Growth", "Floor, s", "Over it", "MB")
    encoding_time(inputs)
    for case in (case for case in cases() if re.search(options.only, str(case))):
        size = round(case.share * getattr(options, case.state))
        small, least, *_ = measure(case, inputs, size // 10)
        large, most, given, encoding = measure(case, inputs, size)
        floor = floor_of(case, given, encoding)
        print_row(
            case.feature,
            case.interface,
            f"{case.state} {case.kind}",
            f"{size:,}",
            f"{small:.1f}, {large:.1f}",
            f"{large / small:.1f}",
            f"{floor:.2f}" if floor < 1 else f"{floor:.1f}",
            f"{large / floor:.2f}" if large < 3 * floor else f"{large / floor:.0f}",
            f"{least:,.0f}, {most:,.0f}",
        )


def main() -> None:
    parts = {part.__name__: part for part in (table, frame, service)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("store", type=Path, help="where the inputs are kept")
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--only", default="", help='the rows to run, such as "label, library, new video"')
    parser.add_argument("--new", type=int, default=100, help="the larger size of an input that is encoded")
    parser.add_argument("--cached", type=int, default=50_000, help="the same for one in the cache")
    parser.add_argument("--minutes", type=float, default=10, help="of load on the service")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto", help="on CUDA, auto is fp16")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    options.store.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.store.resolve()) as scratch:
        folders = options.data.resolve(), options.store.resolve(), Path(scratch)
        inputs = Inputs(*folders, options.device, options.precision)
        print(f"{hardware(str(inputs.model.image_device))}; {inputs.model.description}")
        for part in options.parts:
            with chdir(tempfile.mkdtemp(dir=scratch)):
                parts[part](inputs, options)


if __name__ == "__main__":
    main()
