"""Where the model runs, and in which number format."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sealegs.errors import SealegsError, brief

PRECISIONS = ("fp32",)


def pick_device(device: str | torch.device | None) -> torch.device:
    """The device asked for, once it is known to work; else the first of CUDA, MPS and CPU that is here."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        probe = torch.ones(1, device=device)
        probe.item()
    except Exception as error:  # torch raises a different type for each kind of missing device
        raise SealegsError(
            f"cannot use device {str(device)!r} (choose from auto, cpu, cuda, cuda:N, mps): {brief(error)}"
        ) from error
    return probe.device


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def check_precision(precision: str | None) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise SealegsError(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")


@contextmanager
def own_torch_modes() -> Iterator[None]:
    """Set aside the caller's no_grad, inference mode and autocast, which would stop or round the learning."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
        torch.autocast("mps", enabled=False),
    ):
        yield
