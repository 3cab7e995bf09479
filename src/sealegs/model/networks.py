"""Loads a network through open_clip, and sums it up. Only a start that needs the weights imports this."""

import copy
import difflib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.layers import QuickGELU
from open_clip.transform import PreprocessCfg
from torch.overrides import TorchFunctionMode

from sealegs.errors import SealegsError, brief
from sealegs.model.backbones import BACKBONES, HUB_PREFIX
from sealegs.model.preprocessing import Preprocessing
from sealegs.model.progress import download_with_progress
from sealegs.model.tokenizer import tokenizer_for
from sealegs.model.vit_layout import layout_of
from sealegs.model.weights import Loaded, Summary

_SAMPLES_PER_TENSOR = 256
_WEIGHTS_FILE = "open_clip_model.safetensors"


def open_network(name: str, device: torch.device) -> Loaded:
    """`name` is a short name, ARCHITECTURE:WEIGHTS, a name on the hub, or the absolute path of a folder."""
    weights, published = None, {}
    if name.startswith(HUB_PREFIX):
        architecture = name
    elif Path(name).is_absolute() and Path(name).is_dir():
        architecture = f"local-dir:{name}"
    else:
        architecture, weights = _published(BACKBONES[name].open_clip_name if name in BACKBONES else name)
        published = open_clip.get_pretrained_cfg(architecture, weights)
    try:
        if name.startswith(HUB_PREFIX) or published.get("hf_hub", "").endswith("/"):
            repository = published.get("hf_hub", name).removeprefix(HUB_PREFIX).removesuffix("/")
            download_with_progress(name, repository, _WEIGHTS_FILE)
        tokenizer = tokenizer_for(architecture)
        with _NoRandomStart():
            network = open_clip.create_model(
                architecture,
                weights,
                device=device,
                # open_clip only warns when weights trained with QuickGELU meet an architecture without it.
                force_quick_gelu=bool(published.get("quick_gelu")),
                require_pretrained=True,
            )
    except ModuleNotFoundError as error:
        raise SealegsError(
            f"the model {name!r} needs the {error.name} package: pip install {error.name}"
        ) from error
    except Exception as error:  # The hub, json, safetensors and torch each raise their own types.
        raise SealegsError(
            f"cannot get the weights of {name!r} (with no network, give a folder that holds "
            f"open_clip_config.json, {_WEIGHTS_FILE} and any tokenizer.json): {brief(error)}"
        ) from error
    return _frozen(name, network, tokenizer)


class _NoRandomStart(TorchFunctionMode):
    """Drawing random weights takes longer than reading the real ones, which replace them all."""

    _DRAWS = frozenset({"normal_", "uniform_", "kaiming_uniform_", "erfinv_"})

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        target = args[0] if args else (kwargs or {}).get("tensor")
        if isinstance(target, torch.nn.Parameter) and getattr(func, "__name__", None) in self._DRAWS:
            return target
        return func(*args, **(kwargs or {}))


def _published(name: str) -> tuple[str, str]:
    """Split ARCHITECTURE:WEIGHTS, both of which open_clip must know."""
    architecture, _, weights = name.partition(":")
    architecture = architecture.replace("/", "-")
    architectures = sorted({known for known, _ in open_clip.list_pretrained()})
    if architecture not in architectures:
        close = difflib.get_close_matches(architecture, architectures)
        raise SealegsError(
            f"unknown model {name!r}; choose from {', '.join(BACKBONES)}, best, a folder, "
            f"{HUB_PREFIX}ORG/NAME, or an open_clip ARCHITECTURE:WEIGHTS such as ViT-B-32:laion2b_s34b_b79k"
            + (f" (similar architectures: {', '.join(close)})" if close else "")
        )
    if not open_clip.is_pretrained_cfg(architecture, weights):
        choices = (f"{architecture}:{tag}" for tag in open_clip.list_pretrained_tags_by_model(architecture))
        raise SealegsError(f"the model {name!r} names no known weights; choose from {', '.join(choices)}")
    return architecture, weights


def adopt_network(name: str, module: Any, device: torch.device) -> Loaded:
    """Wrap a caller's open_clip module. Its weights are shared, and its mode and flags are left alone."""
    tokenizer = open_clip.SimpleTokenizer(context_length=getattr(module, "context_length", None))
    if not hasattr(module, "encode_text") or getattr(module, "vocab_size", None) != tokenizer.vocab_size:
        raise SealegsError(
            "a module given as model must come from open_clip and use CLIP's tokenizer; "
            "give any other by its name or folder"
        )
    shared = {id(p): torch.nn.Parameter(p.detach(), requires_grad=False) for p in module.parameters()}
    return _frozen(name, copy.deepcopy(module, shared).float().to(device), tokenizer)


def _frozen(name: str, network: Any, tokenizer: Any) -> Loaded:
    if not hasattr(network, "visual") or not hasattr(network, "logit_scale"):
        raise SealegsError(f"the model {name!r} does not match images to text")
    return Loaded(network.eval().requires_grad_(False), tokenizer)


def summary_of(loaded: Loaded) -> Summary:
    network, tokenizer = loaded
    pixels, layout = PreprocessCfg(**open_clip.get_model_preprocess_cfg(network)), layout_of(network.visual)
    probe = network.encode_text(tokenizer(["a"]).to(network.logit_scale.device), normalize=False)
    cache_key = cache_key_of(network)
    return Summary(
        fingerprint=cache_key.partition("-")[0],
        cache_key=cache_key,
        logit_scale=float(network.logit_scale.exp()),
        context_length=tokenizer.context_length,
        vocabulary_size=tokenizer.vocab_size,
        text_probe=probe[0].tolist(),
        preprocessing=Preprocessing(
            pixels.input_size[1:],
            tuple(pixels.mean),
            tuple(pixels.std),
            pixels.interpolation,
            pixels.resize_mode,
            pixels.fill_color,
        ),
        image_parameters=sum(parameter.numel() for parameter in network.visual.parameters()),
        int8_settings=repr((layout.heads, layout.epsilon, layout.activation)) if layout else None,
    )


def cache_key_of(network: Any) -> str:
    """Give the fingerprint, a dash and a checksum. The fingerprint alone would miss an edit to one word."""
    tensors = (tensor for tensor in network.state_dict().values() if tensor.dtype == torch.float32)
    # Sums of integers are exact in any order, and far quicker than a hash.
    sums = torch.stack([tensor.view(torch.int32).sum(dtype=torch.int32) for tensor in tensors])
    checksum = hashlib.sha256(repr(sorted(sums.tolist())).encode()).hexdigest()[:16]
    return f"{_fingerprint(network)}-{checksum}"


def _fingerprint(network: Any) -> str:
    """Identify the weights, whatever name or folder they were loaded from.

    Stored files hold this value, so its recipe must not change. It leaves out the names and the order
    of the tensors, which differ between open_clip's classes. The activation counts: the same weights
    give other embeddings with the wrong one.
    """
    digests = []
    for parameter in network.parameters():
        values = parameter.flatten()
        sample = values[:: max(1, len(values) // _SAMPLES_PER_TENSOR) | 1]
        digests.append(hashlib.sha256(sample.cpu().numpy().astype("<f4").tobytes()).digest())
    quick_gelu = any(isinstance(module, QuickGELU) for module in network.modules())
    return hashlib.sha256(b"".join(sorted(digests)) + bytes([quick_gelu])).hexdigest()[:16]
