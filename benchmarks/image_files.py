"""Run `sealegs classify` on a data set's test images in CoOp's layout, and score its table.

python benchmarks/image_files.py SPLIT.json FOLDER [ARGUMENT]...
"""

import csv
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from labelled import peak_gigabytes


def main(split: str, folder: str, *arguments: str) -> None:
    test_set = json.loads(Path(split).read_text())["test"]
    truth = {path: name for path, _, name in test_set}
    classes = [name for _, name in sorted({(index, name) for _, index, name in test_set})]
    with tempfile.TemporaryDirectory() as scratch:
        class_file = Path(scratch) / "classes.txt"
        class_file.write_text("\n".join(classes))
        command = [
            sys.executable,
            "-m",
            "sealegs",
            "classify",
            folder,
            "--classes-file",
            class_file,
            *arguments,
        ]
        started = time.perf_counter()
        table = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
        seconds = time.perf_counter() - started
    rows = {row["path"]: row for row in csv.DictReader(table.splitlines())}
    for column in ("label", "zero_shot_label"):
        right = sum(rows[path][column] == name for path, name in truth.items())
        print(f"{column}: {right / len(truth):.2%} ({right} of {len(truth)})")
    print(f"{seconds:.0f} s, peak {peak_gigabytes(resource.RUSAGE_CHILDREN):.2f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
