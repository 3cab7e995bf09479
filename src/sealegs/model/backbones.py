"""The models that have short names, and how a name says that models are joined."""

from pathlib import Path
from typing import NamedTuple

from sealegs.errors import SealegsError

DEFAULT_MODEL = "SigLIP2"
PAPER_MODELS = ("ViT-B/16", "RN50")
UNNAMED_MODEL = "(an open_clip module)"
PRECISIONS = ("auto", "fp32", "int8", "bf16", "fp16")
JOIN = "+"
# Files record the join itself, so this may change from one release to the next.
BEST = "SigLIP2+ViT-B/16+dinov2"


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


def names_in(name: str) -> list[str]:
    """Split the name of a join. A folder whose own name holds a plus is one model."""
    if name == "best":
        name = BEST
    elif JOIN not in name or Path(name).is_dir():
        return [name]
    return [part.strip() for part in name.split(JOIN)]


class RecordedModel(NamedTuple):
    """What a stored file says of the model that made it."""

    file: str
    name: str
    fingerprint: str | None

    def name_to_load(self) -> str:
        gone = any(Path(part).is_absolute() and not Path(part).is_dir() for part in names_in(self.name))
        if not gone and self.name != UNNAMED_MODEL:
            return self.name
        if same_weights := short_name_of(self.fingerprint):
            return same_weights
        model = f"the model in {self.name}, which is not there" if gone else "a model with no name"
        raise SealegsError(f"{self.file} was made by {model}; give that model")
