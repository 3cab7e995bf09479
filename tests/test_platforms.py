"""What differs on a Mac and on Windows, with stand-ins for the parts that Linux lacks."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASSES, NAMES, SEALEGS, noise_image

from sealegs import Classifier, load_model
from sealegs.cluster.jobs import Setup
from sealegs.inputs import source

CLASSIFY = ["classify", "photos", "--classes", NAMES]


@pytest.fixture
def users_of_mps(monkeypatch):
    """A move to MPS stays on the CPU, and notes how many threads are moving. Any other use of MPS fails."""
    move, inside, counts = torch.Tensor.to, set(), []

    def to(tensor, *arguments, **keywords):
        if not arguments or str(arguments[0]) != "mps":
            return move(tensor, *arguments, **keywords)
        inside.add(threading.get_ident())
        time.sleep(0.001)
        counts.append(len(inside))
        inside.discard(threading.get_ident())
        return tensor

    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr("sealegs.model.loading.pick_device", lambda _: torch.device("mps"))
    return counts


@pytest.mark.parametrize("settings", [{}, {"method": "scp"}, {"method": "zero", "views": 3}])
def test_mps_runs_only_the_image_encoder_and_for_one_thread_at_a_time(model, users_of_mps, settings):
    def stream(on):
        classifier = Classifier(CLASSES, model=on, **settings)
        return [classifier.step([noise_image(seed)]).probabilities for seed in range(6)]

    on_mps = load_model(model.name)
    with ThreadPoolExecutor(4) as threads:
        streams = list(threads.map(stream, [on_mps] * 4))
    assert "on mps" in on_mps.description
    assert len(users_of_mps) > 24
    assert max(users_of_mps) == 1
    np.testing.assert_allclose(streams, [stream(model)] * 4, atol=1e-3)


def test_a_ray_worker_whose_gpu_is_not_cudas_runs_on_its_cpu(model, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    setup = Setup(Path.cwd(), model.name, model.fingerprint, "auto", "auto", False, torch.get_num_threads())
    assert setup.load().image.device.type == "cpu"


def test_class_folders_need_no_is_mount(sealegs, monkeypatch):
    monkeypatch.delattr(Path, "is_mount")
    sealegs(*CLASSIFY, "--copy-into", "sorted")
    assert len([*Path("sorted").glob("*/*")]) == 12


def test_a_lack_of_rights_to_link_is_found_before_any_work(sealegs, monkeypatch, cache_folder):
    def refuse(*_):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(Path, "symlink_to", refuse)
    [line] = sealegs(*CLASSIFY, "--link-into", "sorted", status=1).err.splitlines()
    assert line.endswith("privilege is not held by the client; use --copy-into")
    assert not cache_folder.exists()


def test_on_windows_a_files_times_do_not_stand_for_its_bytes(photos, monkeypatch):
    monkeypatch.setattr(source, "_SETTLED_NANOSECONDS", 0)
    assert source.file_stamp(photos / "00.png")
    monkeypatch.setattr(sys, "platform", "win32")
    assert source.file_stamp(photos / "00.png") is None


@pytest.mark.parametrize("module", ["typer", "torch"])
def test_ctrl_c_during_the_imports_prints_nothing(photos, module):
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    with subprocess.Popen(
        [*SEALEGS, "classify", photos, "--classes", NAMES],
        env=environment,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if f" {module}." in line)
        process.send_signal(signal.SIGINT)
        rest = [line for line in process.stderr if not line.startswith("import time")]
    assert (process.returncode, rest) == (130, [])
