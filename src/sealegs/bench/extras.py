"""Packages that only the benchmark needs."""

from importlib import import_module
from typing import Any

from sealegs.errors import SealegsError, brief


def import_extra(module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise SealegsError(
            f'{purpose} needs the bench extra: in the sealegs folder, pip install ".[bench]" ({brief(error)})'
        ) from error
    except ImportError as error:  # OpenCV, on a machine that lacks its system libraries
        raise SealegsError(f"{purpose} cannot load {module}: {brief(error)}") from error
