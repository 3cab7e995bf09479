"""Decoding and encoding on other threads."""

import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch
from helpers import CLASSES, noise_image, saved
from PIL import Image

from sealegs import Batch, Classifier, Feature, load_model
from sealegs.inputs.encoder import encode
from sealegs.inputs.source import Images
from sealegs.model import workers

pytestmark = pytest.mark.usefixtures("two_threads")


def read(model, images, **features):
    chunks = encode(Images(images), model, {**model.embedding_features, **features})
    return Batch.join([chunk.batch for chunk in chunks]).tensors


def test_a_file_is_decoded_while_another_is_encoded(model):
    encoding, decoded_meanwhile = threading.Event(), threading.Event()

    def prepare(image):
        if image.width == 41 and encoding.wait(30):
            decoded_meanwhile.set()
        return torch.tensor(image.width)

    def encode(widths):
        encoding.set()
        assert decoded_meanwhile.wait(30)
        return widths

    files = [saved(noise_image(0, (width, 32))) for width in (40, 41)]
    assert read(model, files, width=Feature(prepare, encode, thread_safe=True))["width"].tolist() == [40, 41]


def test_a_feature_that_is_not_thread_safe_stays_on_the_callers_thread(model):
    threads = set()

    def note(_):
        threads.add(threading.current_thread())
        return torch.zeros(1)

    read(model, [saved(noise_image(0))], other=Feature(note, note))
    assert threads == {threading.current_thread()}


def test_it_reads_only_a_little_ahead_of_an_endless_source(model):
    taken = count()
    endless = (noise_image(next(taken)) for _ in count())
    next(Classifier(CLASSES, "zero-shot", model).iter_predict(endless))
    assert next(taken) <= 4 + 2 * torch.get_num_threads()


@pytest.mark.parametrize(("precision", "size"), [("auto", (100, 75)), ("fp32", (800, 600))])
def test_a_large_jpeg_is_decoded_at_a_reduced_scale_unless_fp32_is_asked_for(model_folder, precision, size):
    model = load_model(model_folder, device="cpu", precision=precision)
    embedding, photo = model.embedding_features["embedding"], noise_image(0, (800, 600))
    sizes = replace(embedding, prepare=lambda image: torch.tensor(image.size), encode=lambda x: x)
    files = [saved(photo, "JPEG", quality=95), saved(photo)]
    found = read(model, files, size=sizes, whole=replace(sizes, least_side=None))
    assert found["size"].tolist() == [list(size), [800, 600]]
    assert found["whole"].tolist() == [[800, 600]] * 2
    assert found["embedding"][0] @ found["embedding"][1] > 0.999
    assert torch.equal(found["embedding"], read(model, files)["embedding"])


def test_a_thread_can_outlive_the_main_one_and_leave_work_unfinished(model):
    program = f"""
import threading, numpy, sealegs
def camera():
    global unfinished
    threading.main_thread().join()
    unfinished = classifier.iter_predict(numpy.zeros((999, 40, 32, 3), "uint8"))
    print(len(next(unfinished)))
classifier = sealegs.Classifier(["a", "b"], model={model.name!r})
classifier.predict(numpy.zeros((1, 40, 32, 3), "uint8"))
threading.Thread(target=camera).start()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "4\n", "")


def test_threads_leave_the_settings_of_torch_pillow_and_warnings_as_they_were(model):
    def settings():
        with ThreadPoolExecutor(1) as later:
            threads = torch.get_num_threads(), later.submit(torch.get_num_threads).result()
        return threads, Image.MAX_IMAGE_PIXELS, list(warnings.filters)

    files, before = [saved(noise_image(seed)) for seed in range(40)], settings()
    assert workers.pool("encode", 5).submit(torch.get_num_threads).result() == 1
    with ThreadPoolExecutor(3) as callers:
        found = list(callers.map(lambda _: read(model, files)["embedding"], range(3)))
    assert settings() == before
    np.testing.assert_array_equal(found[0], found[2])


@pytest.mark.parametrize("is_repeatable", [True, False])
def test_a_lone_image_gets_every_core_only_if_that_changes_no_bit(is_repeatable):
    run, cores_used = workers.CpuRunner(), []

    def encode(crop):
        cores_used.append(torch.get_num_threads())
        return crop if is_repeatable else crop * cores_used[-1]

    assert [float(run(encode, torch.ones(1))) for _ in range(8)] == [1] * 8
    assert cores_used[-3:] == [2 if is_repeatable else 1] * 3
    run(encode, torch.ones(3))
    assert cores_used[-3:] == [1] * 3
