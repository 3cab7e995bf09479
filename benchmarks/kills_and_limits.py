"""`sealegs classify` when it is killed, and on files past each limit.

python benchmarks/kills_and_limits.py DATA [kills] [limits]
"""

import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from labelled import print_header, print_row
from PIL import Image

from sealegs import Cache

CLASSES = "forest,river,highway,lake,pasture,houses,factory,crops,orchard,shrubs"
LABELLING = ["--classes", CLASSES, "--model", "ViT-B/16"]
KILLS = 5
MEMORY_CAP = 100 * 10**6


def link_photos(data: Path, count: int) -> str:
    photos = sorted((data / "images" / "eurosat").rglob("*.jpg"))
    Path(folder := f"photos{count}").mkdir()
    for photo in random.Random(0).sample(photos, count):
        Path(folder, photo.name).symlink_to(photo)
    return folder


def kills(data: Path) -> None:
    """The batches that a kill costs are those that the encoder began and the cache does not hold."""
    folder, moments = link_photos(data, 300), random.Random(1)
    whole, started = ["classify", folder, *LABELLING, "-o", "t.csv"], time.perf_counter()
    subprocess.run([sys.executable, "-m", "sealegs", *whole, "--no-cache"], check=True, capture_output=True)
    seconds = time.perf_counter() - started
    never_stopped = Path("t.csv").read_bytes()
    Path("t.csv").unlink()
    counting = (
        "import os, sys, sealegs.cli, sealegs.model.image as image\n"
        "standardise = image.ImageEncoder.standardise\n"
        "image.ImageEncoder.standardise = lambda s, c: os.write(1, b'.' * len(c)) and standardise(s, c)\n"
        "sys.exit(sealegs.cli.main())"
    )
    command = [sys.executable, "-c", counting, *whole, "--cache", "kills"]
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


PARTS = {part.__name__: part for part in (kills, limits)}


def main(data: Path, parts: list[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in parts or PARTS:
            PARTS[part](data)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
