"""16 clients on 4 streams of `sealegs serve`, beside `sealegs classify` on the same files. Linux only.

python benchmarks/service_load.py FOLDER_OF_JPEGS [SECONDS] [IMAGES_A_REQUEST]
"""

import http.client
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from labelled import print_header, print_row

CLIENTS, STREAMS = 16, 4
CLASSES = "crop land,forest,shrubs,highway,factory,pasture,orchard,houses,river,lake"
LABELLING = ["--classes", CLASSES, "--model", "ViT-B/16"]
SEALEGS = [sys.executable, "-m", "sealegs"]
CLASSIFIED = 800


def classify_rate(files, scratch):
    """Its start-up is timed with one image, and taken off."""

    def seconds(count):
        with tempfile.TemporaryDirectory() as cache:
            # The converted encoder and the classes, and none of the images.
            Path(cache, "tensors-v1").symlink_to(scratch / "tensors-v1")
            command = [*SEALEGS, "classify", "-", *LABELLING, "--cache", cache]
            began, listed = time.perf_counter(), "\n".join(map(str, files[:count]))
            subprocess.run(command, input=listed, text=True, check=True, capture_output=True)
            return time.perf_counter() - began

    return (CLASSIFIED - 1) / (seconds(CLASSIFIED) - seconds(1))


def client(port, stream, files, each, until):
    connection, replies = http.client.HTTPConnection("127.0.0.1", port), []
    head = b'--edge\r\nContent-Disposition: form-data; name="files"; filename="frame.jpg"\r\n\r\n'
    while time.perf_counter() < until:
        body = b"".join(head + file.read_bytes() + b"\r\n" for file in islice(files, each)) + b"--edge--\r\n"
        began = time.perf_counter()
        connection.request(
            "POST", f"/streams/{stream}/images", body, {"Content-Type": "multipart/form-data; boundary=edge"}
        )
        rows = json.load(reply := connection.getresponse())
        labelled = sum(row["label"] is not None for row in rows) if reply.status == 200 else 0
        replies.append((reply.status, time.perf_counter() - began, labelled))
    return replies


def resident_megabytes(process):
    return (
        int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 // 10**6
    )


def main(folder, seconds=300, each=1):
    files = sorted(folder.rglob("*.jpg"))
    random.Random(0).shuffle(files)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(CLIENTS) as clients:
        scratch = Path(name)
        flags = [*LABELLING, "--port", "0", "--state-dir", scratch / "state", "--cache", scratch]
        with subprocess.Popen([*SEALEGS, "serve", *flags], stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
                before, began, memory = classify_rate(files, scratch), time.perf_counter(), []
                # Each stream goes through the whole folder, since keel does not learn from a repeat.
                sharing, until = CLIENTS // STREAMS, began + seconds
                jobs = [
                    clients.submit(client, port, f"camera{stream}", cycle(files[n::sharing]), each, until)
                    for stream in range(STREAMS)
                    for n in range(sharing)
                ]
                for _ in range(10):
                    time.sleep(seconds / 10)
                    memory.append(resident_megabytes(server))
                statuses, latencies, images = zip(
                    *(reply for job in jobs for reply in job.result()), strict=True
                )
                rate = sum(images) / (time.perf_counter() - began)
                after = classify_rate(files, scratch)
            finally:
                server.terminate()
    print_header(
        "Images a request",
        "Replies",
        "Images a second",
        "classify, before and after",
        "Share",
        "Median",
        "99th",
    )
    waits = (f"{wait:.2f} s" for wait in np.percentile(latencies, [50, 99]))
    share = 2 * rate / (before + after)
    print_row(
        each, dict(Counter(statuses)), f"{rate:.1f}", f"{before:.1f}, {after:.1f}", f"{share:.0%}", *waits
    )
    print(f"Each stream took about {sum(images) // STREAMS:,} frames, from {len(files):,} files.")
    print(f"Resident MB after each tenth of the run: {memory}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
