"""A tiny CLIP with random weights, on which a method runs in milliseconds."""

import math
from typing import Any

import open_clip
import torch


def tiny_settings(**text_settings: Any) -> dict[str, Any]:
    return {
        "embed_dim": 16,
        "vision_cfg": {"image_size": 32, "patch_size": 16, "width": 32, "head_width": 16, "layers": 1},
        "text_cfg": {"width": 32, "heads": 4, "layers": 3, **text_settings},
    }


def tiny_network(settings: dict[str, Any], seed: int = 0, *, custom_text: bool = False) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = (open_clip.CustomTextCLIP if custom_text else open_clip.CLIP)(**settings)
        with torch.no_grad():
            # Biases start at zero and scales at one, which would hide code that left one out.
            for parameter in network.parameters():
                if parameter.ndim == 1:
                    parameter += 0.02 * torch.randn_like(parameter)
            network.logit_scale.fill_(math.log(30))
    return network
