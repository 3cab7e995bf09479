"""Augmented views of an image, and the features that carry them.

A view is drawn from the seed and the image's own pixels. So it does not depend on the order of the
images or on their batch, and methods that ask for the same views get the same views.
"""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from PIL.Image import Image
from torch import Tensor

from sealegs.batch import Batch, Feature
from sealegs.model.clip import Model

PIXELS = "pixels"
VIEWS = "views"
MOST_VIEWS = 256

_GLOBAL_GENERATOR = threading.Lock()


def pixel_feature(model: Model) -> dict[str, Feature]:
    """The model's own crop, as uint8, for a method that runs the image encoder itself."""
    return {PIXELS: replace(model.image.feature(), encode=lambda crops: crops, recipe=None, width=None)}


def crop_features(model: Model, views: int, seed: int, *, augmix: bool = False) -> dict[str, Feature]:
    """The embeddings of random resized crops with flips. With the model's own they make `views`."""
    if views == 1:
        return {}
    # Importing torchvision takes as long as importing torch, and plain zero-shot does without.
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(model.image.size), v2.RandomHorizontalFlip()]
    draw = v2.Compose([*steps, v2.AugMix(severity=1, all_ops=False)] if augmix else steps)

    def prepare(image: Image) -> Tensor:
        with _seeded(seed, image.tobytes()):
            return torch.stack([v2.functional.pil_to_tensor(draw(image)) for _ in range(views - 1)])

    recipe = f"{views - 1} random crops with flips{' and AugMix' if augmix else ''}, seed {seed}"
    return {VIEWS: Feature(prepare, model.image.embed, recipe)}


def all_views(batch: Batch) -> Tensor:
    """B x views x d embeddings, with that of the model's own view first."""
    centre = batch.embeddings[:, None]
    return torch.cat([centre, batch.tensors[VIEWS]], dim=1) if VIEWS in batch.tensors else centre


def surest_count(views: int, share: float) -> int:
    """The count is rounded down, as the authors of TPT and ZERO do: 6 and 19 of 64."""
    return max(1, int(views * share + 1e-9))


def jittered(crop: Tensor, copies: int, seed: int) -> Tensor:
    """Copies of a crop with its colours, pose and focus changed a little, as CoTTA and RMT use."""
    from torchvision.transforms import v2

    height, width = crop.shape[1:]
    draw = v2.Compose(
        [
            v2.ColorJitter(brightness=0.4, contrast=0.3, saturation=0.5, hue=0.06),
            v2.Pad([width // 4, height // 4], padding_mode="edge"),
            v2.RandomAffine(15, (1 / 16, 1 / 16), (0.9, 1.1), interpolation=v2.InterpolationMode.BILINEAR),
            v2.CenterCrop((height, width)),
            v2.GaussianBlur(5, sigma=(0.001, 0.5)),
            v2.RandomHorizontalFlip(),
        ]
    )
    crop = crop.cpu()
    with _seeded(seed, crop.numpy().tobytes()):
        return torch.stack([draw(crop) for _ in range(copies)])


def generator_for(seed: int, content: bytes) -> torch.Generator:
    digest = hashlib.blake2b(content, digest_size=8, key=str(seed).encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest))


@contextmanager
def _seeded(seed: int, content: bytes) -> Iterator[None]:
    """torchvision draws from the global generator alone. The caller gets it back as it was."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator_for(seed, content).get_state())
        yield
