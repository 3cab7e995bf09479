"""Fixed prompts: the built-in list, the option that chooses from it, and class embeddings from a list."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeAlias

import torch
from pydantic import BeforeValidator
from torch import Tensor
from torch.nn.functional import normalize

from sealegs.batch import side_by_side
from sealegs.model.clip import Model
from sealegs.model.text import IMAGENET_TEMPLATES

Wordings: TypeAlias = Sequence[Sequence[str]]
"""For each class, the texts that describe it."""

PHOTO_TEMPLATE = "a photo of a {}."
BUILT_IN_TEMPLATES = (PHOTO_TEMPLATE, *(t for t in IMAGENET_TEMPLATES if t != PHOTO_TEMPLATE))


def _count_or_templates(value: Any) -> int | tuple[str, ...]:
    if isinstance(value, str):
        value = int(value) if value.strip().isdecimal() else [part.strip() for part in value.split("|")]
    if hasattr(type(value), "__int__"):
        if value not in range(len(BUILT_IN_TEMPLATES) + 1):
            raise ValueError(f"a count should be a whole number from 0 to {len(BUILT_IN_TEMPLATES)}")
        return int(value)
    templates = tuple(value) if isinstance(value, Iterable) else (value,)
    if not all(isinstance(template, str) and "{}" in template for template in templates):
        raise ValueError("it should be a count, or templates that each hold {} for the class name")
    if not all(template.isprintable() for template in templates):
        raise ValueError("a template holds a character that cannot be printed")
    return templates


Templates = Annotated[int | tuple[str, ...], BeforeValidator(_count_or_templates)]
"""How many of the built-in templates to take, or the user's own."""


def chosen_templates(option: int | tuple[str, ...]) -> tuple[str, ...]:
    return BUILT_IN_TEMPLATES[:option] if isinstance(option, int) else option


def fill(template: str, classes: Wordings) -> list[str]:
    # str.format would fail, since a user's template may hold other braces.
    return [template.replace("{}", wording) for wordings in classes for wording in wordings]


def owners(classes: Wordings, device: torch.device) -> Tensor:
    """The class of each prompt that `fill` makes."""
    return torch.tensor([k for k, wordings in enumerate(classes) for _ in wordings], device=device)


def unit_class_means(embeddings: Tensor, owner: Tensor, class_count: int) -> Tensor:
    """The direction of the mean of each class's embeddings, which are averaged before they are normalised."""
    sums = embeddings.new_zeros(class_count, embeddings.shape[1]).index_add(0, owner, embeddings)
    return normalize(sums, dim=1)


def embed_classes(model: Model, classes: Wordings, templates: Sequence[str]) -> Tensor:
    """K x d unit embeddings, each over all of a class's wordings in all the templates."""
    lists, owner = [fill(template, classes) for template in templates], owners(classes, model.device)
    sums = (part.text.sum_of_embeddings(lists, model.cache) for part in model.parts)
    return side_by_side([unit_class_means(total, owner, len(classes)) for total in sums])
