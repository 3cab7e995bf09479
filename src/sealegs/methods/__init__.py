"""Adaptation methods. Each module here is one method, named as its file is; `parts` holds what they share."""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING, Any

from sealegs.errors import SealegsError

if TYPE_CHECKING:
    from sealegs.methods.parts.method import Method

DEFAULT_METHOD = "scp"


def method_names() -> list[str]:
    """Read from the file names, so that listing methods does not import torch."""
    return sorted(m.name.replace("_", "-") for m in pkgutil.iter_modules(__path__) if not m.ispkg)


def find_method(name: str) -> type["Method[Any]"]:
    # State files name their method, so this must never import anything from outside this package.
    if name not in method_names():
        raise SealegsError(f"unknown method {name!r}; choose from {', '.join(method_names())}")
    method: type[Method[Any]] = import_module(f"{__name__}.{name.replace('-', '_')}").METHOD
    return method
