"""`sealegs classify` when it is killed, when its source grows tenfold, on Ray, and on files past each limit.

python benchmarks/large_runs.py DATA [kills] [files] [many_files] [embeddings] [on_ray] [limits]
"""

import io
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from labelled import print_header, print_row
from PIL import Image

from sealegs import Cache

# Loading the model has a higher peak, which would hide any growth. Linux can forget it.
MEASURING = """
import pathlib, sys, sealegs, sealegs.cli
start = sealegs.Tally.__init__
forget = lambda: pathlib.Path("/proc/self/clear_refs").write_text("5")
sealegs.Tally.__init__ = lambda *given: forget() and start(*given)
status = sealegs.cli.main()
print(pathlib.Path("/proc/self/status").read_text())
sys.exit(status)
"""
CLASSES = "forest,river,highway,lake,pasture,houses,factory,crops,orchard,shrubs"
LABELLING = ["--classes", CLASSES, "--model", "ViT-B/16"]
KILLS = 5
MEMORY_CAP = 100 * 10**6


def measured(*words: object) -> tuple[float, float]:
    """The seconds of one run with a table and a report, and its peak megabytes once the model is loaded."""
    started = time.perf_counter()
    command = [
        sys.executable,
        "-c",
        MEASURING,
        "classify",
        *words,
        *LABELLING,
        "-o",
        "t.csv",
        "--report",
        "r.html",
    ]
    status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - started, int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def print_run(title: str, count: int, *words: object) -> None:
    seconds, megabytes = measured(*words)
    print_row(
        title,
        f"{count:,}",
        f"{seconds:.0f}",
        f"{megabytes:,.0f}",
        f"{Path('r.html').stat().st_size / 1e6:.2f}",
    )


def link_photos(data: Path, count: int) -> str:
    photos = sorted((data / "images" / "eurosat").rglob("*.jpg"))
    Path(folder := f"photos{count}").mkdir()
    for photo in random.Random(0).sample(photos, count):
        Path(folder, photo.name).symlink_to(photo)
    return folder


def kills(data: Path) -> None:
    """The batches that a kill costs are those that the encoder began and the cache does not hold."""
    folder, moments = link_photos(data, 300), random.Random(1)
    seconds, _ = measured(folder, "--no-cache")
    never_stopped = Path("t.csv").read_bytes()
    Path("t.csv").unlink()
    counting = (
        "import os, sys, sealegs.cli, sealegs.model.image as image\n"
        "standardise = image.ImageEncoder.standardise\n"
        "image.ImageEncoder.standardise = lambda s, c: os.write(1, b'.' * len(c)) and standardise(s, c)\n"
        "sys.exit(sealegs.cli.main())"
    )
    command = [
        sys.executable,
        "-c",
        counting,
        "classify",
        folder,
        *LABELLING,
        "-o",
        "t.csv",
        "--cache",
        "kills",
    ]
    print_header("Run", "Killed after", "Images begun", "Images lost")
    held = 0
    for run in range(KILLS + 1):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            begun, wait = len(process.stdout.read(1)), moments.uniform(0, seconds / (KILLS + 1))
            if run < KILLS:
                time.sleep(wait)
                process.kill()
            begun += len(process.stdout.read())
        before, held = held, Cache("kills").contents()[0][-1]
        print_row(run + 1, f"{wait:.1f} s" if run < KILLS else "", begun, begun - (held - before))
    print(f"The same table: {Path('t.csv').read_bytes() == never_stopped}")


def files(data: Path) -> None:
    print_header("Source", "Images", "Seconds", "Peak MB", "Report MB")
    for count in (1, 100, 1000):
        print_run("Files", count, link_photos(data, count), "--cache", f"cache{count}")
    print_run("The same again", 1000, "photos1000", "--cache", "cache1000")


def write_copies(count: int) -> str:
    """Copies of a few images are encoded once, so a run on them shows what each file costs besides."""
    originals = []
    for seed in range(40):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)).save(
            file := io.BytesIO(), "PNG"
        )
        originals.append(file.getvalue())
    top = tempfile.mkdtemp(dir=".")
    for number in range(count):
        if number % 1000 == 0:
            (folder := Path(top, f"camera-roll-{number // 1000:04}")).mkdir()
        (folder / f"IMG_{number:08}.png").write_bytes(originals[number % len(originals)])
    return top


def many_files(_: Path) -> None:
    print_header("Source", "Images", "Seconds", "Peak MB", "Report MB")
    for count in (100_000, 1_000_000):
        print_run("Files that are copies", count, write_copies(count), "--cache", f"cache{count}")


def on_ray(data: Path) -> None:
    """Each run has an empty cache."""
    print_header("Source", "Images", "One process, s", "Two workers, s", "The same table")
    sources = [("Files", count, link_photos(data, count)) for count in (200, 2000)]
    sources += [("Files that are copies", count, write_copies(count)) for count in (10_000, 200_000)]
    for title, count, folder in sources:
        times, tables = [], set()
        for flags in ([], ["--ray", "--ray-workers", "2"]):
            times.append(measured(folder, "--cache", tempfile.mkdtemp(dir="."), *flags)[0])
            tables.add(Path("t.csv").read_bytes())
        print_row(title, f"{count:,}", *(f"{seconds:.0f}" for seconds in times), len(tables) == 1)


def embeddings(data: Path) -> None:
    real = np.stack(pq.read_table(data / "embeddings" / "eurosat.parquet")["embedding"].to_numpy())
    noise = np.random.default_rng(0)
    print_header("Source", "Images", "Seconds", "Peak MB", "Report MB")
    for count in (100_000, 1_000_000):
        schema = pa.schema({"path": pa.string(), "embedding": pa.list_(pa.float32(), real.shape[1])})
        with pq.ParquetWriter("e.parquet", schema, use_dictionary=False) as writer:
            for start in range(0, count, len(real)):
                paths = [
                    f"camera-roll-{n // 1000:04}/IMG_{n:08}.jpg" for n in range(start, start + len(real))
                ]
                values = real + 0.015 * noise.standard_normal(real.shape, np.float32)
                writer.write_table(
                    pa.table(
                        [paths, pa.FixedSizeListArray.from_arrays(values.ravel(), real.shape[1])], schema
                    )
                )
        print_run("Embeddings", count, "e.parquet")


def limits(_: Path) -> None:
    from sealegs import SealegsError, open_source, read_classes
    from sealegs.inputs.decoding import decode

    def read_image(name: str) -> None:
        decode(next(open_source(name).items()).load())

    Image.new("1", (25_001, 10_000)).save("pixels.png")
    Image.new("1", (201_000, 1000)).save("thin.png")
    for name in ("bytes.jpg", "classes.txt", "list.txt"):
        Path(name).write_bytes(b"x" * 10**5)
        os.truncate(name, 2**33)
    with (
        zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("x.png", "w", force_zip64=True) as member,
    ):
        for _ in range(1025):
            member.write(bytes(2**20))
    Path("many.txt").write_text("".join(f"c{number}\n" for number in range(50_001)))
    cases = dict.fromkeys(["pixels.png", "thin.png", "bytes.jpg", "bomb.zip", "list.txt"], read_image)
    cases |= dict.fromkeys(["classes.txt", "many.txt"], read_classes)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_CAP, resource.RLIM_INFINITY))
    print_header("File", "ms", "Refusal")
    for name, read in cases.items():
        started, refusal = time.perf_counter(), "none"
        try:
            read(name)
        except SealegsError as error:
            refusal = str(error)
        print_row(name, f"{1000 * (time.perf_counter() - started):.0f}", refusal)


PARTS = {part.__name__: part for part in (kills, files, many_files, embeddings, on_ray, limits)}


def main(data: Path, parts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in parts or PARTS:
            PARTS[part](data)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
