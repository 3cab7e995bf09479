"""The two models of the paper, under the short names that it uses."""

from typing import NamedTuple

DEFAULT_MODEL = "ViT-B/16"
UNNAMED_MODEL = "(an open_clip module)"
PRECISIONS = ("auto", "fp32", "int8", "bf16", "fp16")


class Backbone(NamedTuple):
    open_clip_name: str
    fingerprint: str
    """This matches a file that records only the short name to the same weights from a local folder."""
    cpu_precision: str
    """This is the quickest that keeps its accuracy, as docs/speed.md measures."""


BACKBONES = {
    "ViT-B/16": Backbone("ViT-B-16-quickgelu:openai", "056557516685cc82", "int8"),
    "RN50": Backbone("RN50-quickgelu:openai", "f27a6ab677410e88", "bf16"),
}
