"""Starting or joining a Ray cluster, and running one stage on it."""

import logging
import os
import pickle
import secrets
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

from sealegs.errors import SealegsError, brief

_MOST_CORES_FOR_A_MODEL = 4
_MOST_CORES_FOR_A_GPU = 16
_BLOCK_BYTES = 4 * 2**20
# By default, Ray would retry for ever a shard that kills each worker it meets.
_RETRIES = 4
_COLUMN = "item"

# Ray reads these when it is imported, and its processes inherit them.
_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_BACKEND_LOG_LEVEL": "fatal"}
# In spite of its name, this is how every system keeps Ray to loopback.
_LOCALLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
# Ray reads a token once in each process, so every local Ray of this one has the same.
_TOKEN = secrets.token_hex(32)
_imported_for_local_use = False


@dataclass(frozen=True)
class Workers:
    count: int
    cores: float
    gpus: int


@dataclass(frozen=True)
class Session:
    node_cores: list[int]
    node_gpus: list[int]

    def workers(self, device: str, count: int | None) -> Workers:
        """A worker takes one GPU, or else a few cores, since each holds its own copy of the model."""
        if device != "cpu" and any(self.node_gpus):
            nodes = zip(self.node_cores, self.node_gpus, strict=True)
            share = min(_MOST_CORES_FOR_A_GPU, *(cores // gpus for cores, gpus in nodes if gpus))
            return Workers(min(count or sum(self.node_gpus), sum(self.node_gpus)), share, gpus=1)
        if device == "cuda":
            raise SealegsError("the Ray cluster has no GPU")
        if not (nodes_with_cores := [cores for cores in self.node_cores if cores]):
            raise SealegsError("the Ray cluster has no worker node yet; start one")
        if count:
            cores = min(sum(nodes_with_cores) / count, *nodes_with_cores)
            return Workers(count, int(cores) or int(100 * cores) / 100, gpus=0)
        cores = min(_MOST_CORES_FOR_A_MODEL, max(min(nodes_with_cores) // 2, 1))
        return Workers(sum(each // cores for each in nodes_with_cores), cores, gpus=0)

    def map(
        self,
        job: Callable[[], Callable[[Any], Any]],
        tasks: Iterable[Any],
        workers: Workers,
        split: Callable[[Any], Iterator[Any]] | None = None,
    ) -> Iterator[Any]:
        """Yield the job's result for each task, in order. `split` first cuts a task up, on the cluster.

        Ray Data schedules them, and gives those of a worker that died to another.
        """
        import ray

        try:
            rows = [{_COLUMN: ray.cloudpickle.dumps(task)} for task in tasks]
        except (TypeError, pickle.PicklingError) as error:
            raise SealegsError(f"cannot send the source to Ray's workers: {brief(error)}") from error
        if not rows:
            return
        data = ray.data.from_items(rows, override_num_blocks=len(rows))
        if split:
            # Reading takes no core of its own, or the workers would leave none for it.
            readers = ray.data.TaskPoolStrategy(size=workers.count)
            data = data.map_batches(
                _split, fn_args=[split], batch_size=1, batch_format="pyarrow", num_cpus=0, compute=readers
            )
        count = workers.count if split else min(workers.count, len(rows))
        data = data.map_batches(
            _Working,
            fn_constructor_args=[job],
            batch_size=1,
            batch_format="pyarrow",
            num_cpus=workers.cores,
            num_gpus=workers.gpus,
            max_task_retries=_RETRIES,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=count, initial_size=count),
        )
        try:
            for block in data.iter_batches(batch_size=None, batch_format="pyarrow"):
                for result in _unpacked(block):
                    if isinstance(result, SealegsError):
                        raise result
                    yield result
        except ray.exceptions.RayActorError as error:
            raise SealegsError(
                f"a shard's worker died {_RETRIES + 1} times; if it ran out of memory, lower --ray-workers"
            ) from error
        except ray.exceptions.RayError as error:
            raise SealegsError(f"Ray failed: {brief(getattr(error, 'cause', None) or error)}") from error


def _unpacked(block: Any) -> Iterator[Any]:
    # These come only from this run's own processes, as all that Ray passes does.
    return map(pickle.loads, block[_COLUMN].to_pylist())


def _packed(value: Any) -> dict[str, list[bytes]]:
    return {_COLUMN: [pickle.dumps(value)]}


def _split(block: Any, split: Callable[[Any], Iterator[Any]]) -> Iterator[dict[str, list[bytes]]]:
    [task] = _unpacked(block)
    try:
        yield from map(_packed, split(task))
    except SealegsError as error:
        yield _packed(error)


class _Working:
    """Bad input travels back as a result, so that it ends in one line and not in Ray's retries."""

    def __init__(self, start: Callable[[], Callable[[Any], Any]]) -> None:
        self._start = start
        self._work: Callable[[Any], Any] | None = None

    def __call__(self, block: Any) -> dict[str, list[bytes]]:
        [task] = _unpacked(block)
        try:
            self._work = self._work or self._start()
            return _packed(task if isinstance(task, SealegsError) else self._work(task))
        except SealegsError as error:
            return _packed(error)


@contextmanager
def ray_session(address: str | None) -> Iterator[Session]:
    """With no address, start a Ray that only this user on this machine can reach."""
    global _imported_for_local_use
    settings = _ALWAYS if address else {**_ALWAYS, **_LOCALLY, "RAY_AUTH_TOKEN": _TOKEN}
    with mock.patch.dict(os.environ, settings), warnings.catch_warnings():
        if not address and "ray" in sys.modules and not _imported_for_local_use:
            raise SealegsError(
                "Ray was imported already, so a local one could not be kept to loopback; "
                "call ray_cluster first, or give an address"
            )
        _imported_for_local_use |= "ray" not in sys.modules and not address
        import ray

        # The warning is about `max_task_retries`, and a user can do nothing about it.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        try:
            if address:
                ray.init(address, **quiet)
            else:
                # Even with the dashboard and usage reports off, this process asks for the cloud's metadata.
                with mock.patch("ray._private.node.Node.start_api_server"):
                    # Ray would also count Apple's GPU, and cards that this build of torch cannot use.
                    ray.init("local", num_gpus=torch.cuda.device_count(), include_dashboard=False, **quiet)
        except Exception as error:  # Ray raises a different type for each way of failing.
            raise SealegsError(
                f"cannot {f'join Ray at {address}' if address else 'start Ray'}: {brief(error)}"
            ) from error
        try:
            context = ray.data.DataContext.get_current()
            context.execution_options.preserve_order = True
            context.enable_progress_bars = context.print_on_execution_start = False
            # A block goes to one worker, so a large archive must come out in many.
            context.target_max_block_size = _BLOCK_BYTES
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            yield Session(*([int(node.get(kind, 0)) for node in nodes] for kind in ("CPU", "GPU")))
        finally:
            ray.shutdown()
