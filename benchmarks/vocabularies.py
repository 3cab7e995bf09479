"""Make the embeddings of nouns and blank frames by which keel knows strangers.

python benchmarks/vocabularies.py [MODEL]...
"""

import io
import sys
from itertools import product

import numpy as np
import open_clip
import torch
from labelled import embeddings_of
from PIL import Image
from timm.data import ImageNetInfo
from torch.nn.functional import normalize

from sealegs import load_model
from sealegs.methods.parts.templates import PHOTO_TEMPLATE
from sealegs.model.backbones import BACKBONES
from sealegs.model.vocabulary import Vocabulary, write_vocabulary

GREYS = [(level,) * 3 for level in (6, 16, 48, 96, 160, 200, 240)]
COLOURS = [
    *GREYS,
    *product((0, 128, 255), repeat=3),
    *product((25, 215), repeat=3),
    *product((220, 245), repeat=3),
]
LEVELS_AND_NOISE = [(1, 1), (2, 3), (5, 2), (8, 5), (12, 9), (14, 3), (18, 7), (128, 3), (248, 4)]


def everyday_nouns() -> list[str]:
    """These are the nouns of ImageNet-22k's part of WordNet that are common enough to be one CLIP token."""
    tokenizer = open_clip.get_tokenizer("ViT-B-16")
    nouns = {text.split(",")[0].strip() for text in ImageNetInfo("imagenet-22k").label_descriptions()}
    return sorted(
        noun for noun in nouns if noun.islower() and len(noun) > 2 and len(tokenizer.encode(noun)) == 1
    )


def blank_frames() -> list[Image.Image]:
    """These are plain colours, and a sensor's noise, as it comes and as JPEG leaves it."""
    random, frames = np.random.default_rng(1), [Image.new("RGB", (224, 224), colour) for colour in COLOURS]
    for (level, noise), side in product(LEVELS_AND_NOISE, (224, 300, 720)):
        frames.append(
            Image.fromarray(random.normal(level, noise, (side, side, 3)).clip(0, 255).astype(np.uint8))
        )
        frames[-1].save(file := io.BytesIO(), "JPEG", quality=80)
        frames.append(Image.open(file).convert("RGB"))
    for brightest, side in product((3, 5, 8, 12), (3, 8, 24, 80)):
        shapes = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize((320, 240))
        shapes.point(lambda value, top=brightest: value * top // 255).save(file := io.BytesIO(), "JPEG")
        frames.append(Image.open(file).convert("RGB"))
    return frames


def main(names: list[str]) -> None:
    prompts = [PHOTO_TEMPLATE.format(noun) for noun in everyday_nouns()]
    for name in names or BACKBONES:
        model = load_model(name, precision="fp32", cache=False)
        nouns = normalize(model.text.sum_of_embeddings([prompts], None), dim=1)
        write_vocabulary(name, Vocabulary(nouns, torch.tensor(embeddings_of(blank_frames(), model))))


if __name__ == "__main__":
    main(sys.argv[1:])
