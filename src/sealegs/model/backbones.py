"""The models that have short names, and how a name says that models are joined."""

import os
import re
from typing import NamedTuple

from sealegs.errors import SealegsError

DEFAULT_MODEL = "SigLIP2"
PAPER_MODEL = "ViT-B/16"
PAPER_MODELS = (PAPER_MODEL, "RN50")
HUB_PREFIX = "hf-hub:"
UNNAMED_MODEL = "(an open_clip module)"
PRECISIONS = ("auto", "fp32", "int8", "bf16", "fp16")
JOIN = "+"
# Files record the join itself, so this may change from one release to the next.
BEST = "2*SigLIP2+ViT-B/16+dinov2"
_MOST_PLUS_SIGNS = 32
_VOTES = re.compile(r"\s*([1-9]\d?)\s*\*")


class Backbone(NamedTuple):
    open_clip_name: str
    fingerprint: str
    """This matches a file that records only the short name to the same weights from a local folder."""
    dimensions: int
    cpu_precision: str
    """This is the quickest that keeps its accuracy, as docs/speed.md measures."""


BACKBONES = {
    "SigLIP2": Backbone("ViT-B-16-SigLIP2:webli", "875345ac313b346b", 768, "int8"),
    "ViT-B/16": Backbone("ViT-B-16-quickgelu:openai", "056557516685cc82", 512, "int8"),
    "RN50": Backbone("RN50-quickgelu:openai", "f27a6ab677410e88", 1024, "bf16"),
}


class SecondBackbone(NamedTuple):
    """A self-supervised image encoder. It tells images apart better than CLIP does, and knows no words."""

    timm_name: str
    dimensions: int


# Stored files hold features under these names, so a name must keep its weights and its crop.
SECOND_ENCODERS = {"dinov2": SecondBackbone("vit_small_patch14_dinov2.lvd142m", 384)}


def short_name_of(fingerprint: str | None) -> str | None:
    return next((name for name, known in BACKBONES.items() if known.fingerprint == fingerprint), None)


def parts_of(name: str) -> list[tuple[str, int]]:
    """Give each part's name, and how many times its logits count. A plus in a folder's path is kept."""
    pieces, parts = (BEST if name == "best" else name).split(JOIN, _MOST_PLUS_SIGNS), []
    if len(pieces) == 1:
        return [(name, 1)]
    while pieces:
        if votes := _VOTES.match(pieces[0]):
            pieces[0] = pieces[0][votes.end() :]
        lengths = range(len(pieces), 1, -1)
        length = next((n for n in lengths if os.path.isdir(JOIN.join(pieces[:n]).strip())), 1)  # noqa: PTH112
        parts.append((JOIN.join(pieces[:length]).strip(), int(votes[1]) if votes else 1))
        del pieces[:length]
    return parts


def names_in(name: str) -> list[str]:
    return [part for part, _ in parts_of(name)]


class RecordedModel(NamedTuple):
    """What a stored file says of the model that made it."""

    file: str
    name: str
    fingerprint: str | None
    from_anyone: bool = False
    """Whether other programs write such files. One of those cannot choose a repository to download."""

    def name_to_load(self) -> str:
        names = names_in(self.name)
        on_the_hub = self.from_anyone and any(name.startswith(HUB_PREFIX) for name in names)
        gone = any(os.path.isabs(name) and not os.path.isdir(name) for name in names)  # noqa: PTH112, PTH117
        if not (gone or on_the_hub or self.name == UNNAMED_MODEL):
            return self.name
        if same_weights := short_name_of(self.fingerprint):
            return same_weights
        model = f"the model {self.name!r}" if on_the_hub else "a model with no name"
        model = f"the model in {self.name}, which is not there" if gone else model
        raise SealegsError(f"{self.file} was made by {model}; give that model")
