"""How crops reach an encoder: one to each core of a CPU, or in batches that fit a GPU.

On a CPU each thread keeps torch to one core. An image then comes out the same, bit for bit, in any batch and
with any number of cores. That is also quicker than sharing out each layer, which waits for the slowest core.
Only a lone image shares out its layers, and only where that gives the same bits.
"""

import atexit
import os
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from queue import SimpleQueue
from typing import Any, Literal, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

P = ParamSpec("P")
T = TypeVar("T")

_pools: dict[tuple[str, int], "Pool"] = {}
_starting = threading.RLock()
_this_thread = threading.local()
# On a CPU, larger batches are slower: their activations are mapped and unmapped at every layer.
_CPU_CROPS = 4
# One image's layers are too small for more.
_MOST_CORES_FOR_ONE = 8
_MOST_GPU_CROPS = 128
_MPS_CROPS = 32
# A crop is given twice what ViT-B/16's widest layer holds in half precision. Larger models scale from it.
_BYTES_A_CROP, _WEIGHTS, _PIXELS = 12e6, 86e6, 224**2
_SHARE_OF_FREE_MEMORY = 0.25


class Pool(Executor):
    """ThreadPoolExecutor refuses work once the main thread ends, while a camera's thread may go on."""

    def __init__(self, job: str, count: int, cores_each: int = 1) -> None:
        self._waiting: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._cancelling = False
        self.unfinished: set[Future[Any]] = set()
        inherited, settled = cores(), threading.Semaphore(0)

        def work() -> None:
            # A thread's first call takes the process's setting, and would undo its own.
            torch.get_num_threads()
            torch.set_num_threads(cores_each)
            _this_thread.job, _this_thread.cores = job, inherited
            settled.release()
            while self._run_next():
                pass

        self._threads = [threading.Thread(None, work, f"sealegs-{job}", daemon=True) for _ in range(count)]
        with _starting:
            for_new_threads = _in_a_new_thread(torch.get_num_threads)
            for thread in self._threads:
                thread.start()
                settled.acquire()
            # The setting is each thread's own, but threads that start later copy the last one made.
            _in_a_new_thread(partial(torch.set_num_threads, for_new_threads))

    def submit(self, job: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self.unfinished.add(future)
        self._waiting.put((future, partial(job, *arguments, **keywords)))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._cancelling = cancel_futures
        for _ in self._threads:
            self._waiting.put(None)
        for thread in self._threads if wait else ():
            thread.join()

    def _run_next(self) -> bool:
        if (taken := self._waiting.get()) is None:
            return False
        future, job = taken
        if self._cancelling:
            future.cancel()
        if not future.set_running_or_notify_cancel():
            self.unfinished.remove(future)
            return True
        try:
            finish = partial(future.set_result, job())
        except BaseException as error:
            finish = partial(future.set_exception, error)
        # Whoever wakes at the result must find this pool idle.
        self.unfinished.remove(future)
        finish()
        return True


def _in_a_new_thread(call: Callable[[], T]) -> T:
    results: list[T] = []
    thread = threading.Thread(target=lambda: results.append(call()))
    thread.start()
    thread.join()
    return results[0]


def cores() -> int:
    """Count the cores that torch may use. A pool's thread counts those of the thread that started it."""
    # While a pool starts, a thread's first call to torch would take that pool's one core for good.
    with _starting:
        return getattr(_this_thread, "cores", 0) or torch.get_num_threads()


def _is_encoder() -> bool:
    return getattr(_this_thread, "job", None) == "encode"


def pool(job: Literal["decode", "encode", "encode-one"], count: int) -> Pool:
    """It lasts as long as the process, since each thread builds up its own set of oneDNN's kernels."""
    with _starting:
        if (job, count) not in _pools:
            _pools[job, count] = Pool(job, 1, count) if job == "encode-one" else Pool(job, count)
        return _pools[job, count]


class CpuRunner:
    """Runs one encoder on batches of one, over as many cores as torch may use."""

    def __init__(self) -> None:
        self._has_met_one = False
        self._same_bits: dict[int, bool] = {}
        """For a number of cores, this says whether they give together what one core gives."""

    def __call__(self, encode: Callable[[Tensor], Tensor], crops: Tensor) -> Tensor:
        encode, each = torch.no_grad()(encode), crops.cpu().split(1)
        if _is_encoder():
            return torch.cat([*map(encode, each)])
        apart = pool("encode", cores())
        if len(each) == 1 and cores() > 1 and not apart.unfinished:
            return self._alone(partial(encode, each[0]), apart)
        return torch.cat([*apart.map(encode, each)])

    def _alone(self, job: Callable[[], Tensor], apart: Pool) -> Tensor:
        """The trial waits for a second lone image, so that a run on just one does not pay for it."""
        together = pool("encode-one", count := min(cores(), _MOST_CORES_FOR_ONE))
        if self._has_met_one and count not in self._same_bits:
            (_, shared), (embedding, own) = (each.submit(_traced, job).result() for each in (together, apart))
            self._same_bits[count] = shared <= own
            return embedding
        self._has_met_one = True
        may_share = self._same_bits.get(count) and not together.unfinished
        return (together if may_share else apart).submit(job).result()


def _traced(job: Callable[[], Tensor]) -> tuple[Tensor, set[int]]:
    """Give a checksum of each step's result too. Rounding to 8 bits could hide a difference from the last."""
    checksums = set()

    class Tracing(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if isinstance(result := func(*args, **(kwargs or {})), Tensor) and not result.is_mkldnn:
                checksums.add(zlib.crc32(result.detach().float().numpy().tobytes()))
            return result

    with Tracing():
        return job(), checksums


def on_one_core(job: Callable[[], T]) -> T:
    """This is for the small products of an encoder, whose rounding changes with the number of cores."""
    if getattr(_this_thread, "job", None) == "encode-one":
        return pool("encode", cores()).submit(torch.no_grad()(job)).result()
    return job()


def own_stream(device: torch.device) -> AbstractContextManager[Any]:
    """A CUDA stream for each encoding thread, so that one's transfers overlap another's arithmetic."""
    if device.type != "cuda" or not _is_encoder():
        return nullcontext()
    streams = vars(_this_thread).setdefault("streams", {})
    if device not in streams:
        streams[device] = torch.cuda.Stream(device)
    return torch.cuda.stream(streams[device])


def _shut_down_shared_pools() -> None:
    """A thread that is inside torch when Python ends would abort the process."""
    # A lone image's job may still need the pool that was made before its own.
    for shared in reversed([*_pools.values()]):
        shared.shutdown(cancel_futures=True)


atexit.register(_shut_down_shared_pools)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)


def crops_at_a_time(weights: int, size: tuple[int, int], device: torch.device) -> int:
    if device.type != "cuda":
        return _CPU_CROPS if device.type == "cpu" else _MPS_CROPS
    crop_bytes = _BYTES_A_CROP * max(weights / _WEIGHTS, 1) ** 0.5 * size[0] * size[1] / _PIXELS
    fitting = max(int(_SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0] / crop_bytes), 1)
    # A power of two, so that the size seldom changes with what else is on the card.
    return min(_MOST_GPU_CROPS, 1 << (fitting.bit_length() - 1))


def run_on_gpu(encode: Callable[[Tensor], Tensor], crops: Tensor, device: torch.device, most: int) -> Tensor:
    if device.type == "cuda" and crops.device.type == "cpu":
        crops = crops.pin_memory()
    return torch.cat([_fitting(encode, part, device) for part in crops.split(most)])


def _fitting(encode: Callable[[Tensor], Tensor], crops: Tensor, device: torch.device) -> Tensor:
    try:
        return encode(crops.to(device, non_blocking=crops.is_pinned()) if device.type == "cuda" else crops)
    except torch.OutOfMemoryError:
        if len(crops) == 1:
            raise
    # This stands outside the handler, whose traceback holds the failed batch's memory.
    return torch.cat([_fitting(encode, half, device) for half in crops.chunk(2)])
