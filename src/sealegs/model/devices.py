"""Where the model runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from sealegs.errors import SealegsError, brief

# torch crashes when two threads use MPS at once.
_MPS = threading.RLock()


def pick_device(device: str | torch.device | None) -> torch.device:
    """The device asked for, once it is known to work; else the first of CUDA, MPS and CPU that is here."""
    if device is None or device == "auto":
        device = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    try:
        with _MPS:
            probe = torch.ones(1, device=device)
            probe.item()
    except Exception as error:  # torch raises a different type for each kind of missing device.
        raise SealegsError(
            f"cannot use device {str(device)!r} (choose from auto, cpu, cuda, cuda:N, mps): {brief(error)}"
        ) from error
    return probe.device


def device_of_methods(device: torch.device) -> torch.device:
    """MPS runs only the image encoders. It lacks some operators that methods use, and gets others wrong."""
    return torch.device("cpu") if device.type == "mps" else device


def on_mps(module: torch.nn.Module, call: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """Move a module to MPS, and wrap its call so that it takes and gives tensors on the CPU."""
    with _MPS:
        module.to("mps")

    def in_turn(x: Tensor) -> Tensor:
        with _MPS:
            return call(x.to("mps")).cpu()

    return in_turn


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def known_false(flag: torch.Tensor) -> bool:
    """Allow a short cut that changes no result. A GPU never takes it, since asking would stall the step."""
    return _is_free_to_read(flag) and not flag


def _is_free_to_read(tensor: torch.Tensor) -> bool:
    return tensor.device.type == "cpu"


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
