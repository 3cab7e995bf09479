"""Threads in which torch keeps to one core.

An image that one thread encodes alone comes out the same, bit for bit, in any batch and with any number
of cores. It is also quicker than sharing each layer out, where all cores wait for the slowest.
"""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import torch
from torch import Tensor

_pools: dict[tuple[str, int], ThreadPoolExecutor] = {}
_starting = threading.RLock()
_this_thread = threading.local()


def cores() -> int:
    """How many cores torch may use. In one of these threads, the number for the thread that started it."""
    return getattr(_this_thread, "cores", 0) or torch.get_num_threads()


def _is_encoder() -> bool:
    return getattr(_this_thread, "job", None) == "encode"


def pool(job: Literal["decode", "encode"], count: int) -> ThreadPoolExecutor:
    """It lasts as long as the process, since each thread builds up its own set of oneDNN's kernels."""
    with _starting:
        if (job, count) not in _pools:
            _pools[job, count] = start(job, count)
        return _pools[job, count]


def one_by_one(encode: Callable[[Tensor], Tensor], crops: Tensor) -> Tensor:
    """`encode` on batches of one, spread over as many cores as torch may use."""
    encode = torch.no_grad()(encode)
    spread: Callable[..., Iterable[Tensor]] = map if _is_encoder() else pool("encode", cores()).map
    return torch.cat(list(spread(encode, crops.cpu().split(1))))


def own_stream(device: torch.device) -> AbstractContextManager[Any]:
    """A CUDA stream for each encoding thread, so that one's transfers overlap another's arithmetic."""
    if device.type != "cuda" or not _is_encoder():
        return nullcontext()
    streams = vars(_this_thread).setdefault("streams", {})
    if device not in streams:
        streams[device] = torch.cuda.Stream(device)
    return torch.cuda.stream(streams[device])


def start(job: str, count: int) -> ThreadPoolExecutor:
    """A pool of the caller's own."""
    inherited, all_started = cores(), threading.Barrier(count)

    def settle(_: int) -> None:
        # A thread's first call takes the process's setting, and would undo its own.
        torch.get_num_threads()
        torch.set_num_threads(1)
        _this_thread.job, _this_thread.cores = job, inherited
        all_started.wait()

    started = ThreadPoolExecutor(count, f"sealegs-{job}")
    with _starting:
        try:
            list(started.map(settle, range(count)))
        finally:
            all_started.abort()
            # The setting is each thread's own, but threads that start later copy the last one made.
            restoring = threading.Thread(target=torch.set_num_threads, args=[inherited])
            restoring.start()
            restoring.join()
    return started


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)
