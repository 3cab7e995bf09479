"""Lay prompts out with no padding: the prefix that they share, then chunks of what follows it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import TypeAlias

import torch
from torch import Tensor

Tokens: TypeAlias = tuple[int, ...]

CHUNK_TOKENS = 512


@dataclass(frozen=True)
class Chunk:
    """Token sequences laid end to end, those of one length side by side."""

    tokens: Tensor
    positions: Tensor
    ends: Tensor
    """Where each sequence's last token is."""
    groups: list[tuple[int, int]]
    """(how many sequences, their length), in order."""


@dataclass(frozen=True)
class PackedPrompts:
    prefix: Chunk
    chunks: list[Chunk]
    rows: Tensor
    """For each prompt as given, its place among the chunks' sequences. Equal prompts share one."""


def pack(prompts: Sequence[Tokens], device: torch.device) -> PackedPrompts:
    distinct = sorted(dict.fromkeys(prompts), key=len)
    shared = _shared_length(distinct)
    row_of = {prompt: row for row, prompt in enumerate(distinct)}
    suffixes = [prompt[shared:] for prompt in distinct]
    return PackedPrompts(
        prefix=_chunk([distinct[0][:shared]], 0, device),
        chunks=[_chunk(part, shared, device) for part in _split(suffixes)],
        rows=torch.tensor([row_of[prompt] for prompt in prompts], device=device),
    )


def _shared_length(prompts: list[Tokens]) -> int:
    """How many leading tokens all prompts share. Each keeps at least its end token to itself."""
    columns = zip(*(prompt[:-1] for prompt in prompts), strict=False)
    return next((i for i, column in enumerate(columns) if len(set(column)) > 1), len(prompts[0]) - 1)


def _split(sequences: list[Tokens]) -> Iterator[list[Tokens]]:
    part: list[Tokens] = []
    size = 0
    for sequence in sequences:
        if part and size + len(sequence) > CHUNK_TOKENS:
            yield part
            part, size = [], 0
        part.append(sequence)
        size += len(sequence)
    yield part


def _chunk(sequences: list[Tokens], first_position: int, device: torch.device) -> Chunk:
    def tensor(values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=device)

    lengths = [len(sequence) for sequence in sequences]
    return Chunk(
        tokens=tensor([token for sequence in sequences for token in sequence]),
        positions=tensor([first_position + offset for length in lengths for offset in range(length)]),
        ends=tensor([end - 1 for end in accumulate(lengths)]),
        groups=[(len(list(run)), length) for length, run in groupby(lengths)],
    )
