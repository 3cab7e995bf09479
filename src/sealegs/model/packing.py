"""Lay prompts out with little or no padding: the prefix that they share, then chunks of what follows it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import TypeAlias

import torch
from torch import Tensor

Tokens: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    chunk_tokens: int
    graph_bytes: int
    """Activations are kept for the backward pass up to this size. Further chunks are run again during it."""
    few_lengths: bool
    """Whether to pad each sequence to a power of two."""


CPU_LAYOUT = Layout(512, 800 * 2**20, few_lengths=False)
# A GPU is bound by the number of kernels that are launched, and each chunk and length adds to it.
CUDA_LAYOUT = Layout(8192, 2 * 2**30, few_lengths=True)
_LEAST_PADDED = 4


@dataclass(frozen=True)
class Chunk:
    """Token sequences laid end to end, those of one length side by side."""

    tokens: Tensor
    positions: Tensor
    ends: Tensor
    """Where each sequence's last token is, before any padding."""
    groups: list[tuple[int, int]]
    """(how many sequences, their length), in order."""


@dataclass(frozen=True)
class PackedPrompts:
    prefix: Chunk
    chunks: list[Chunk]
    rows: Tensor
    """For each prompt as given, its place among the chunks' sequences. Equal prompts share one."""


def pack(prompts: Sequence[Tokens], device: torch.device, layout: Layout) -> PackedPrompts:
    distinct = sorted(dict.fromkeys(prompts), key=len)
    shared = _shared_length(distinct)
    row_of = {prompt: row for row, prompt in enumerate(distinct)}
    suffixes = [prompt[shared:] for prompt in distinct]

    def room_for(sequence: Tokens) -> int:
        power_of_two = max(1 << (len(sequence) - 1).bit_length(), _LEAST_PADDED)
        return min(power_of_two, len(suffixes[-1])) if layout.few_lengths else len(sequence)

    parts = _split(suffixes, room_for, layout.chunk_tokens)
    return PackedPrompts(
        prefix=_chunk([distinct[0][:shared]], len, 0, device),
        chunks=[_chunk(part, room_for, shared, device) for part in parts],
        rows=torch.tensor([row_of[prompt] for prompt in prompts], device=device),
    )


def _shared_length(prompts: list[Tokens]) -> int:
    """How many leading tokens all prompts share. Each keeps at least its end token to itself."""
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    return next((i for i, column in enumerate(columns) if len(set(column)) > 1), len(prompts[0]) - 1)


def _split(sequences: list[Tokens], room_for: Callable[[Tokens], int], most: int) -> Iterator[list[Tokens]]:
    part: list[Tokens] = []
    size = 0
    for sequence in sequences:
        if part and size + room_for(sequence) > most:
            yield part
            part, size = [], 0
        part.append(sequence)
        size += room_for(sequence)
    yield part


def _chunk(
    sequences: list[Tokens], room_for: Callable[[Tokens], int], first_position: int, device: torch.device
) -> Chunk:
    def tensor(values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=device)

    lengths = [room_for(sequence) for sequence in sequences]
    starts = accumulate(lengths[:-1], initial=0)
    return Chunk(
        tokens=tensor([token for s in sequences for token in s + (0,) * (room_for(s) - len(s))]),
        positions=tensor([first_position + offset for length in lengths for offset in range(length)]),
        ends=tensor([start + len(s) - 1 for start, s in zip(starts, sequences, strict=True)]),
        groups=[(len(list(run)), length) for length, run in groupby(lengths)],
    )
