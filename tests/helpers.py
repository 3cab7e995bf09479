"""A tiny random CLIP in open_clip's folder layout, and inputs for it."""

import csv
import io
import json
import sys

import numpy as np
import safetensors.torch
from PIL import Image

from sealegs import Embeddings
from sealegs.model.tiny import tiny_network, tiny_settings

CLASSES = ["forest", "river", "annual crop land", "highway"]
NAMES = ",".join(CLASSES)
DIMENSIONS = 16
SEALEGS = [sys.executable, "-m", "sealegs"]


def write_tiny_model(folder, seed=0, custom_text=False, vision=None, **text_settings):
    settings = tiny_settings(**text_settings)
    if vision:
        settings["vision_cfg"].update(vision)
    network = tiny_network(settings, seed, custom_text=custom_text)
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(network.state_dict(), folder / "open_clip_model.safetensors")
    config = {"model_cfg": {**settings, "custom_text": custom_text}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return folder


def noise_image(seed, size=(40, 32)):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def saved(image, kind="PNG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return file.getvalue()


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def ids(source):
    return [item.id for item in source.items()]


def vectors(count, seed=0):
    drawn = np.random.default_rng(seed).normal(size=(count, DIMENSIONS))
    return (drawn / np.linalg.norm(drawn, axis=1, keepdims=True)).astype(np.float32)


def embeddings(count, seed=0):
    return Embeddings(vectors(count, seed))


def context_of(classifier):
    return classifier.method.prompt.context
