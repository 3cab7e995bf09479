"""From what a user passes as `model` to a loaded Model."""

import copy
import difflib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import open_clip
import torch
from torch.overrides import TorchFunctionMode

from sealegs.cache import Cache, CacheChoice, choose_cache
from sealegs.errors import SealegsError, brief
from sealegs.model.backbones import BACKBONES, DEFAULT_MODEL, UNNAMED_MODEL
from sealegs.model.clip import Model
from sealegs.model.devices import device_of_methods, own_torch_modes, pick_device
from sealegs.model.image import check_precision

ModelChoice: TypeAlias = str | os.PathLike[str] | Model | torch.nn.Module

_HUB_PREFIX = "hf-hub:"


@own_torch_modes()
def load_model(
    model: ModelChoice = DEFAULT_MODEL,
    *,
    device: str | torch.device | None = None,
    precision: str | None = None,
    cache: CacheChoice = None,
) -> Model:
    """Load a model once, to share between classifiers.

    Args:
        model: "ViT-B/16", "RN50", an open_clip "ARCHITECTURE:WEIGHTS", "hf-hub:ORG/NAME", a folder in
            open_clip's layout, or a model that sealegs or open_clip has already loaded.
        device, precision, cache: As for `Classifier`. Classifiers that share the model take these from it.

    Raises:
        SealegsError: The model is not known or cannot be had, or the device cannot be used.

    Example:
        >>> model = load_model("ViT-B/16", cache=False)
        >>> land = Classifier(["forest", "river"], model=model)
        >>> sky = Classifier(["day", "night"], model=model)
    """
    check_precision(precision)
    if isinstance(model, Model):
        if device not in (None, "auto") and pick_device(device) != model.image.device:
            raise SealegsError(f"device is {str(device)!r}, but the model given is on {model.image.device}")
        if precision not in (None, "auto", model.precision_asked, model.precision):
            raise SealegsError(f"precision is {precision!r}, but the model given runs in {model.precision}")
        return model.with_cache(choose_cache(cache, model.cache))
    if isinstance(model, torch.nn.Module):
        # It has no cache unless one is asked for, since its owner may go on changing the weights.
        return _adopt(model, device, precision or "auto", choose_cache(cache, None))
    if not isinstance(model, str | os.PathLike):
        raise SealegsError(f"model must be a name, a folder or a loaded model, not {type(model).__name__}")
    return _open(os.fspath(model), pick_device(device), precision or "auto", choose_cache(cache, Cache()))


def _open(name: str, device: torch.device, precision: str, cache: Cache | None) -> Model:
    weights = None
    if name.startswith(_HUB_PREFIX):
        architecture = name
    elif name not in BACKBONES and name and Path(name).is_dir():
        name = str(Path(name).resolve())
        architecture = f"local-dir:{name}"
    else:
        architecture, weights = _published(BACKBONES[name].open_clip_name if name in BACKBONES else name)
    # open_clip only warns when weights trained with QuickGELU meet an architecture without it.
    quick_gelu = bool(weights and open_clip.get_pretrained_cfg(architecture, weights).get("quick_gelu"))
    try:
        tokenizer = open_clip.get_tokenizer(architecture)
        with _NoRandomStart():
            network = open_clip.create_model(
                architecture,
                weights,
                device=device_of_methods(device),
                force_quick_gelu=quick_gelu,
                require_pretrained=True,
            )
    except ModuleNotFoundError as error:
        raise SealegsError(
            f"the model {name!r} needs the {error.name} package: pip install {error.name}"
        ) from error
    except Exception as error:  # The hub, json, safetensors and torch each raise their own types.
        raise SealegsError(
            f"cannot get the weights of {name!r} (with no network, give a folder that holds "
            f"open_clip_config.json and open_clip_model.safetensors): {brief(error)}"
        ) from error
    return Model(name, network, tokenizer, device, precision, cache)


class _NoRandomStart(TorchFunctionMode):
    """Drawing random weights takes longer than reading the real ones, which replace them all."""

    _DRAWS = frozenset({"normal_", "uniform_", "kaiming_uniform_"})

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
            f"unknown model {name!r}; choose from {', '.join(BACKBONES)}, a folder, {_HUB_PREFIX}ORG/NAME, "
            "or an open_clip ARCHITECTURE:WEIGHTS such as ViT-B-32:laion2b_s34b_b79k"
            + (f" (similar architectures: {', '.join(close)})" if close else "")
        )
    if not open_clip.is_pretrained_cfg(architecture, weights):
        choices = (f"{architecture}:{tag}" for tag in open_clip.list_pretrained_tags_by_model(architecture))
        raise SealegsError(f"the model {name!r} names no known weights; choose from {', '.join(choices)}")
    return architecture, weights


def _adopt(module: Any, device: str | torch.device | None, precision: str, cache: Cache | None) -> Model:
    """Wrap a caller's open_clip module. Its weights are shared, and its mode and flags are left alone."""
    tokenizer = open_clip.SimpleTokenizer(context_length=getattr(module, "context_length", None))
    if not hasattr(module, "encode_text") or getattr(module, "vocab_size", None) != tokenizer.vocab_size:
        raise SealegsError(
            "a module given as model must come from open_clip and use CLIP's tokenizer; "
            "give any other by its name or folder"
        )
    shared = {id(p): torch.nn.Parameter(p.detach(), requires_grad=False) for p in module.parameters()}
    network = copy.deepcopy(module, shared).float()
    device = network.logit_scale.device if device is None else pick_device(device)
    network.to(device_of_methods(device))
    return Model(UNNAMED_MODEL, network, tokenizer, device, precision, cache)
