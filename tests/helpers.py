"""A tiny random CLIP in open_clip's folder layout, and inputs for it."""

import json
import math

import numpy as np
import open_clip
import safetensors.torch
import torch
from PIL import Image

from sealegs import Embeddings

CLASSES = ["forest", "river", "annual crop land", "highway"]
DIMENSIONS = 16


def write_tiny_model(folder, seed=0, custom_text=False, **text_settings):
    settings = {
        "embed_dim": DIMENSIONS,
        "vision_cfg": {"image_size": 32, "patch_size": 16, "width": 32, "head_width": 16, "layers": 1},
        "text_cfg": {"width": 32, "heads": 4, "layers": 3, **text_settings},
    }
    torch.manual_seed(seed)
    network = (open_clip.CustomTextCLIP if custom_text else open_clip.CLIP)(**settings)
    with torch.no_grad():
        # Biases start at zero and scales at one, which would hide an encoder that left one out.
        for parameter in network.parameters():
            if parameter.ndim == 1:
                parameter += 0.02 * torch.randn_like(parameter)
        network.logit_scale.fill_(math.log(30))
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file(network.state_dict(), folder / "open_clip_model.safetensors")
    config = {"model_cfg": {**settings, "custom_text": custom_text}}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    return folder


def noise_image(seed, size=(40, 32)):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BILINEAR)


def vectors(count, seed=0):
    drawn = np.random.default_rng(seed).normal(size=(count, DIMENSIONS))
    return (drawn / np.linalg.norm(drawn, axis=1, keepdims=True)).astype(np.float32)


def embeddings(count, seed=0):
    return Embeddings(vectors(count, seed))


def context_of(classifier):
    return classifier.method.prompt.context
