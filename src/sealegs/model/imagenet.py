"""ImageNet's 1,000 classes, as open_clip and timm ship them."""

import open_clip
from timm.data import ImageNetInfo


def imagenet_names() -> dict[str, str]:
    """Map each WordNet id to CLIP's name for the class, in the order of the labels."""
    return dict(zip(ImageNetInfo().label_names(), open_clip.IMAGENET_CLASSNAMES, strict=True))
