"""From what a user passes as `model` to a loaded Model."""

import os
from pathlib import Path
from typing import Any, TypeAlias

import torch

from sealegs.cache import Cache, CacheChoice, choose_cache
from sealegs.errors import SealegsError, quoted
from sealegs.model.backbones import BEST, DEFAULT_MODEL, SECOND_ENCODERS, RecordedModel, parts_of
from sealegs.model.clip import Clip, Model
from sealegs.model.devices import device_of_methods, own_torch_modes, pick_device
from sealegs.model.image import check_precision
from sealegs.model.weights import Weights

ModelChoice: TypeAlias = str | os.PathLike[str] | Model | torch.nn.Module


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
        model: "SigLIP2", "ViT-B/16", "RN50", an open_clip "ARCHITECTURE:WEIGHTS", "hf-hub:ORG/NAME" or a
            folder in open_clip's layout. Join several of those, and perhaps "dinov2", by "+", or ask for
            "best". It may also be a model that sealegs or open_clip has already loaded.
        device, precision, cache: As for `Classifier`. Classifiers that share the model take these from it.

    Raises:
        SealegsError: The model is not known or cannot be had, or the device cannot be used.

    Example:
        >>> model = load_model("SigLIP2", cache=False)
        >>> land = Classifier(["forest", "river"], model=model)
        >>> sky = Classifier(["day", "night"], model=model)
    """
    check_precision(precision)
    if isinstance(model, Model):
        if device not in (None, "auto") and pick_device(device) != model.image_device:
            raise SealegsError(f"device is {str(device)!r}, but the model given is on {model.image_device}")
        if precision not in (None, "auto", model.precision_asked, model.precision):
            raise SealegsError(f"precision is {precision!r}, but the model given runs in {model.precision}")
        return model.with_cache(choose_cache(cache, model.cache))
    seconds: list[str] = []
    votes = [1]
    if isinstance(model, torch.nn.Module):
        # It has no cache unless one is asked for, since its owner may go on changing the weights.
        chosen_cache = choose_cache(cache, None)
        own_device = next((parameter.device for parameter in model.parameters()), None)
        chosen_device = pick_device(own_device if device is None else device)
        weights = [Weights.of_module(model, device_of_methods(chosen_device))]
    elif isinstance(model, str | os.PathLike):
        chosen_cache, chosen_device = choose_cache(cache, Cache()), pick_device(device)
        names, seconds = _split(model) if isinstance(model, str) else ({str(Path(model).absolute()): 1}, [])
        votes = [*names.values()]
        weights = [Weights.named(name, device_of_methods(chosen_device), chosen_cache) for name in names]
        if len({each.name for each in weights}) < len(weights):
            raise SealegsError(f"the join {model!r} names one folder twice")
    else:
        raise SealegsError(f"model must be a name, a folder or a loaded model, not {type(model).__name__}")
    precision = precision or "auto"
    parts = [
        Clip(each, count, chosen_device, precision, chosen_cache)
        for each, count in zip(weights, votes, strict=True)
    ]
    return Model(parts, seconds, precision, chosen_cache)


def load_recorded(
    made: RecordedModel | None, otherwise: str, *, given: ModelChoice | None = None, **keywords: Any
) -> Model:
    """Load the model that was `given`, or else the one that a file records, or else `otherwise`."""
    if given is not None or made is None:
        return load_model(otherwise if given is None else given, **keywords)
    if not isinstance(made, RecordedModel):
        raise SealegsError(f"{made!r} is not a source's recorded_model; to name a model, give model=")
    name = made.name_to_load()
    try:
        return load_model(name, **keywords)
    except SealegsError as error:
        raise SealegsError(f"{made.file} was made by the model {quoted(name)}: {error}") from error


def check_keywords(device: str | torch.device | None, precision: str | None, cache: CacheChoice) -> None:
    """Refuse at once what would stop any model from loading later."""
    check_precision(precision)
    pick_device(device)
    choose_cache(cache, None)


def _split(name: str) -> tuple[dict[str, int], list[str]]:
    """Give the votes of each model that reads text, and the names of the second encoders."""
    if name == "best" and Path(name, "open_clip_config.json").exists():
        raise SealegsError(f"best is also a model's folder here; give ./best for that, or {BEST}")
    parts = parts_of(name)
    names = [part for part, _ in parts]
    if len(set(names)) < len(names) or (len(names) > 1 and "" in names):
        raise SealegsError(f"the join {name!r} must name different models, as in SigLIP2+ViT-B/16")
    seconds = [part for part in names if part in SECOND_ENCODERS]
    if seconds == names:
        raise SealegsError(f"{name} knows no words; join it to a model that does, as in SigLIP2+{name}")
    if counted := [part for part, votes in parts if part in seconds and votes > 1]:
        raise SealegsError(f"{counted[0]} gives no logits, so it takes no number in {name!r}")
    return {part: votes for part, votes in parts if part not in seconds}, seconds
