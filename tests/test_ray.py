"""`--ray`, on a local Ray with two workers, against a single process."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from clips import write_clip
from helpers import NAMES, SEALEGS, ids, noise_image

from sealegs import SealegsError, open_source, write_embeddings
from sealegs.cluster import Cluster
from sealegs.cluster.jobs import portions, shards_of
from sealegs.cluster.session import Session, Workers

# keel, but the first worker to reach each stage notes who it is and what listens, and is killed.
MORTAL = """
import json, os, signal, sys
from pathlib import Path
from sealegs import Feature
from sealegs.methods.keel import Keel


def die_once(stage):
    if "default_worker" in sys.argv[0] and not Path(stage).exists():
        import psutil

        everyone = psutil.Process(int(Path("driver").read_text())).children(recursive=True)
        ours = {process.pid for process in everyone}
        sockets = [c for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in ours]
        Path(stage).write_text(json.dumps([c.laddr.ip for c in sockets]))
        os.kill(os.getpid(), signal.SIGKILL)


if "default_worker" not in sys.argv[0]:
    Path("driver").write_text(str(os.getpid()))


class Mortal(Keel):
    def features(self):
        embedding = super().features()["embedding"]

        def prepare(image):
            if image.width == 41:
                die_once("killed-encoding")
            return embedding.prepare(image)

        return {"embedding": Feature(prepare, embedding.encode, width=embedding.width)}

    def judge(self, frames, earlier=None):
        die_once("killed-labelling")
        return super().judge(frames, earlier)
"""


@pytest.fixture
def many(photos):
    for number in range(12, 150):
        noise_image(number, (41 if number == 70 else 40, 32)).save(photos / f"{number}.png")
    (photos / "bad.jpg").write_bytes(b"junk")
    return photos


@pytest.fixture
def on_ray(model, tmp_path):
    def call(*arguments):
        flags = ["--model", model.name, "--device", "cpu", "--ray", "--ray-workers", "2"]
        environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        done = subprocess.run(
            [*SEALEGS, *map(str, arguments), *flags],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=environment,
        )
        assert done.returncode == 0, done.stderr
        return done

    return call


@pytest.fixture
def archives(many, tmp_path):
    (many / "notes.txt").write_text("words")
    with tarfile.open(tmp_path / "one.tar.gz", "w:gz") as archive:
        archive.add(many, "inside")
    shutil.make_archive(tmp_path / "two", "zip", many / "a")
    (tmp_path / "broken.zip").write_bytes(b"junk")
    write_clip(tmp_path / "gate.mp4", 60)
    return ["one.tar.gz", "photos/b", "two.zip", "gate.mp4", "broken.zip"]


def test_the_table_is_a_single_process_s_though_workers_are_killed(sealegs, on_ray, archives, monkeypatch):
    Path("mortal.py").write_text(MORTAL)
    monkeypatch.setattr(sys, "path", [*sys.path])
    command = ["classify", *archives, "--classes", NAMES, "--method", "mortal:Mortal", "--top-k", 4]
    Path("answers.csv").write_text("path,label\n20.png,river\n21.png,none\ngate.mp4#t=1,forest\n")
    command += ["--labels", "answers.csv"]
    single, shared = sealegs(*command), on_ray(*command)
    assert shared.stdout.count(",taught,") == 3
    assert shared.stdout.splitlines() == single.out.splitlines()
    assert "on cpu in fp32, on Ray" in shared.stderr
    assert "Skipped 1 other file: 1 .txt" in shared.stderr
    assert "deprecated" not in shared.stderr
    for stage in ("killed-encoding", "killed-labelling"):
        listening = set(json.loads(Path(stage).read_text()))
        assert listening
        assert listening <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


class InThisProcess(Session):
    """Ray is slow to start, so only one test starts it. `hidden` is a mount that workers lack."""

    hidden = None

    def map(self, job, tasks, _, split):
        job, tasks = pickle.loads(pickle.dumps((job, list(tasks))))
        moved = self.hidden and Path(self.hidden).rename("unmounted")
        results = [job()(shard) for task in tasks for shard in (split(task) if split else [task])]
        if moved:
            moved.rename(self.hidden)
        return results


@pytest.fixture
def cluster():
    return Cluster(
        InThisProcess([torch.get_num_threads()], [0]), Workers(1, torch.get_num_threads(), 0), "cpu"
    )


def test_embed_gives_a_single_process_s_file_and_fills_the_cache(sealegs, model, archives, cluster):
    sealegs("embed", *archives, "-o", "single.parquet", "--no-cache")
    write_embeddings(open_source(*archives, cache=True), "shared.parquet", model, cluster=cluster)
    assert pq.read_table("shared.parquet").equals(pq.read_table("single.parquet"), check_metadata=True)
    assert "161 of them from the cache" in sealegs("embed", *archives, "-o", "again.parquet").err


def test_shards_hold_every_item_in_order(sealegs, archives):
    for names in (archives, ["photos"], ["two.zip"]):
        source = open_source(*names)
        shards = [shard for piece in portions(source, 2) for shard in shards_of(Path.cwd(), piece)]
        assert [item.path for shard in shards for item in shard.items] == ids(source)


@pytest.mark.parametrize("lacking", ["photos/b", "two.zip", "gate.mp4"])
def test_a_worker_that_lacks_one_of_the_mounts_stops_the_run(sealegs, model, archives, cluster, lacking):
    cluster.session.hidden = lacking
    with pytest.raises(SealegsError, match=f"cannot see {lacking}"):
        list(cluster.embed(open_source("photos/a", lacking), model, None))


@pytest.mark.parametrize(
    ("cores", "gpus", "device", "count", "expected"),
    [
        ([2], [0], "auto", None, Workers(2, 1, 0)),
        ([0, 64, 64], [0, 0, 0], "auto", None, Workers(32, 4, 0)),
        ([2], [0], "auto", 3, Workers(3, 0.66, 0)),
        ([4, 32, 96], [0, 4, 4], "auto", None, Workers(8, 8, 1)),
        ([32], [4], "cpu", 2, Workers(2, 16, 0)),
    ],
)
def test_workers_fill_the_cluster_and_take_its_gpus(cores, gpus, device, count, expected):
    assert Session(cores, gpus).workers(device, count) == expected


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--method", "stata"], "jointly"), (["--set", "sequence=true"], "jointly"), (["--online"], "--online")],
)
def test_what_cannot_be_shared_out_is_refused(sealegs, flags, message):
    assert message in sealegs("classify", "photos", "--classes", NAMES, "--ray", *flags, status=1).err
