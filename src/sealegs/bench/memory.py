"""The peak memory of one run among many in a process."""

import ctypes
import gc
import platform
import re
from pathlib import Path

import torch

_PROCESS = Path("/proc/self")


class PeakMemory:
    """Measures torch's allocations on CUDA, and the whole process's resident memory on Linux."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._measurable = device.type == "cuda"
        gc.collect()
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        elif device.type == "cpu" and platform.libc_ver()[0] == "glibc":
            # Earlier runs' freed memory would otherwise stay resident, and count against this one.
            ctypes.CDLL(None).malloc_trim(0)
            try:
                (_PROCESS / "clear_refs").write_text("5")
                self._measurable = True
            except OSError:  # Some sandboxes cannot reset the peak.
                pass

    def gigabytes(self) -> float | None:
        if not self._measurable:
            return None
        if self._device.type == "cuda":
            return torch.cuda.max_memory_allocated(self._device) / 1e9
        return int(re.findall(r"VmHWM:\s*(\d+)", (_PROCESS / "status").read_text())[0]) * 1024 / 1e9
