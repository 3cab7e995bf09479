"""Slow, plain stand-ins for the encoders, so that a method can be worked out without its own code."""

import copy

import open_clip
import torch
from helpers import CLASSES, noise_image

from sealegs.inputs.encoder import encode
from sealegs.inputs.source import Images
from sealegs.rows import Chunk

IMAGES = [noise_image(seed) for seed in range(24)]
BATCHES = [slice(start, start + 6) for start in range(0, len(IMAGES), 6)]


class PaddedPrompts:
    """open_clip's own encode_text on "a photo of a <class>.", with the first four words replaced."""

    def __init__(self, model):
        self._network = copy.deepcopy(model.network)
        self._tokens = open_clip.tokenize([f"a photo of a {name}." for name in CLASSES])
        self.scale = model.logit_scale
        self.start = self._network.token_embedding(self._tokens)[0, 1:5].clone()

    def __call__(self, context):
        def replace(_, __, vectors):
            return torch.cat([vectors[:, :1], context.expand(len(CLASSES), -1, -1), vectors[:, 5:]], dim=1)

        with self._network.token_embedding.register_forward_hook(replace):
            return self._network.encode_text(self._tokens, normalize=True)

    def probabilities(self, x, context):
        return (self.scale * x @ self(context).T).softmax(dim=-1)


def features_of(classifier, images=IMAGES):
    chunks = encode(Images(images), classifier.model, classifier.features)
    return Chunk.join(list(chunks)).batch.tensors


def entropy_of(p):
    return -(p * p.log()).sum(dim=-1)


def cross_entropy_of(q, p):
    return -(q * p.log()).sum(dim=-1)


def symmetric_of(q, p):
    return (cross_entropy_of(q, p) + cross_entropy_of(p, q)).mean() / 2


def descend(optimiser, loss):
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


def assert_close(actual, expected, atol=1e-4):
    torch.testing.assert_close(
        torch.as_tensor(actual).float(), torch.as_tensor(expected).detach().float(), atol=atol, rtol=0
    )
