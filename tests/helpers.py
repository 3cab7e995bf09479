"""A tiny random CLIP in open_clip's folder layout, and inputs for it."""

import csv
import io
import json
import sys

import numpy as np
import safetensors.torch
import timm
import tokenizers
from PIL import Image

from sealegs import Embeddings
from sealegs.model.tiny import tiny_network, tiny_settings

CLASSES = ["forest", "river", "annual crop land", "highway"]
NAMES = ",".join(CLASSES)
DIMENSIONS = 16
SEALEGS = [sys.executable, "-m", "sealegs"]


def _tiny_timm_tower(**settings):
    tiny = {"img_size": 32, "patch_size": 8, "embed_dim": DIMENSIONS, "depth": 4, "num_heads": 2}
    return timm.models.build_model_with_cfg(timm.models.VisionTransformer, "tiny", False, **tiny | settings)


@timm.models.register_model
def tiny_siglip(pretrained=False, **settings):
    return _tiny_timm_tower(**{"class_token": False, "global_pool": "map", **settings})


@timm.models.register_model
def tiny_dinov2(pretrained=False, **settings):
    return _tiny_timm_tower(init_values=0.5, **settings)


def write_tiny_siglip(folder, logit_scale=30):
    """It has SigLIP2's structure and preprocessing, and a tokenizer that knows a few words."""
    vision = {"timm_model_name": "tiny_siglip", "timm_pool": "map", "timm_proj": "none"}
    words = [
        "<pad>",
        "<eos>",
        "<unk>",
        *["a", "photo", "of", "forest", "river", "annual", "crop", "land", "highway"],
    ]
    text = {"no_causal_mask": True, "pool_type": "last", "context_length": 16, "vocab_size": len(words)}
    text |= {"hf_tokenizer_name": "tiny/SigLIP2", "tokenizer_kwargs": {"clean": "canonicalize"}}
    write_tiny_model(folder, 2, custom_text=True, vision=vision, **text)
    weights = safetensors.torch.load((file := folder / "open_clip_model.safetensors").read_bytes())
    weights["logit_scale"].fill_(np.log(logit_scale))
    safetensors.torch.save_file(weights, file)
    config = json.loads((folder / "open_clip_config.json").read_text())
    config["preprocess_cfg"] = {"resize_mode": "squash", "mean": [0.5] * 3, "std": [0.5] * 3}
    (folder / "open_clip_config.json").write_text(json.dumps(config))
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: k for k, w in enumerate(words)}, "<unk>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A <eos>", None, [("<eos>", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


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
