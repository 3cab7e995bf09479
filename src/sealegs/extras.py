"""Packages that the base install leaves out."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from sealegs.errors import SealegsError, brief

_PACKAGES = {
    "serve": ("fastapi", "prometheus_client", "python_multipart"),
    "ray": ("ray", "pandas"),
    "video": ("av",),
}


def require_extra(extra: str, purpose: str) -> None:
    """It imports nothing, so the answer is quick."""
    for package in _PACKAGES[extra]:
        if not find_spec(package):
            raise _missing(extra, purpose, f"No module named {package!r}")


def import_extra(extra: str, module: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise _missing(extra, purpose, brief(error)) from error
    except ImportError as error:  # OpenCV raises this on a machine that lacks its system libraries.
        raise SealegsError(f"{purpose} cannot load {module}: {brief(error)}") from error


def _missing(extra: str, purpose: str, cause: str) -> SealegsError:
    return SealegsError(
        f'{purpose} needs the {extra} extra: in the sealegs folder, pip install ".[{extra}]" ({cause})'
    )
