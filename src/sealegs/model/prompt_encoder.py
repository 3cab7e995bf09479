"""CLIP's text tower, run on packed prompts.

The tower is causal and is read at the end token. So padding cannot change the result, a prefix that
all prompts share has the same keys and values in each, and the last layer matters only at the ends.
Prompts are therefore laid out with little or no padding: their shared prefix, then chunks of what follows it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from typing import Any, TypeAlias

import torch
from open_clip import CLIP
from open_clip.transformer import ResidualAttentionBlock, TextTransformer
from torch import Tensor
from torch.nn.functional import linear
from torch.utils.checkpoint import checkpoint

from sealegs.model.onednn import fast_linear_layers
from sealegs.model.text import Tokens

KeysAndValues: TypeAlias = tuple[Tensor, Tensor]
"""These are one layer's keys and values for the prefix. Each is heads x tokens x head width."""

# What autograd keeps for one token in one layer, in units of the tower's width.
_KEPT_WIDTHS = 14


@dataclass(frozen=True)
class Packing:
    chunk_tokens: int
    graph_bytes: int
    """Activations are kept for the backward pass up to this size. Further chunks are run again during it."""
    few_lengths: bool
    """Whether to pad each sequence to a power of two."""


CPU_PACKING = Packing(512, 800 * 2**20, few_lengths=False)
# A GPU is bound by the number of kernels that are launched, and each chunk and length adds to it.
CUDA_PACKING = Packing(8192, 2 * 2**30, few_lengths=True)
_LEAST_PADDED = 4


def packing_for(device: torch.device) -> Packing:
    return CUDA_PACKING if device.type == "cuda" else CPU_PACKING


def run_within_budget(
    jobs: Sequence[tuple[Callable[[], Tensor], int]], packing: Packing, widths: int, *, learning: bool
) -> Tensor:
    """Each job is a chunk's pass and its number of tokens. `widths` is the tower's depth times its width."""
    # The backward pass starts from the last chunks. Keeping theirs frees that memory before any rerun.
    tokens_left = sum(tokens for _, tokens in jobs)
    tokens_kept = packing.graph_bytes // (widths * _KEPT_WIDTHS * torch.float32.itemsize)
    outputs = []
    for run, tokens in jobs:
        outputs.append(
            checkpoint(run, use_reentrant=False) if learning and tokens_left > tokens_kept else run()
        )
        tokens_left -= tokens
    return torch.cat(outputs)


@dataclass(frozen=True)
class TokenChunk:
    """Token sequences laid end to end, those of one length side by side."""

    tokens: Tensor
    positions: Tensor
    ends: Tensor
    """These are the places of each sequence's last token, before any padding."""
    groups: list[tuple[int, int]]
    """Each group is a number of sequences and their length, in order."""


@dataclass(frozen=True)
class PackedPrompts:
    prefix: TokenChunk
    chunks: list[TokenChunk]
    rows: Tensor
    """This gives each prompt's place among the chunks' sequences. Equal prompts share one."""


def pack(prompts: Sequence[Tokens], device: torch.device, packing: Packing) -> PackedPrompts:
    distinct = sorted(dict.fromkeys(prompts), key=len)
    shared = _shared_length(distinct)
    row_of = {prompt: row for row, prompt in enumerate(distinct)}
    suffixes = [prompt[shared:] for prompt in distinct]

    def room_for(sequence: Tokens) -> int:
        power_of_two = max(1 << (len(sequence) - 1).bit_length(), _LEAST_PADDED)
        return min(power_of_two, len(suffixes[-1])) if packing.few_lengths else len(sequence)

    parts = _split(suffixes, room_for, packing.chunk_tokens)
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
) -> TokenChunk:
    def tensor(values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=device)

    lengths = [room_for(sequence) for sequence in sequences]
    starts = accumulate(lengths[:-1], initial=0)
    return TokenChunk(
        tokens=tensor([token for s in sequences for token in s + (0,) * (room_for(s) - len(s))]),
        positions=tensor([first_position + offset for length in lengths for offset in range(length)]),
        ends=tensor([start + len(s) - 1 for start, s in zip(starts, sequences, strict=True)]),
        groups=[(len(list(run)), length) for length, run in groupby(lengths)],
    )


def can_be_packed(tower: Any) -> bool:
    """Whether it is causal, pools at the end token and has CLIP's blocks. Its name plays no part."""
    return (
        isinstance(tower, CLIP | TextTransformer)
        and (mask := tower.attn_mask) is not None
        and torch.equal(mask, torch.full_like(mask, -torch.inf).triu(1))
        and _pooling(tower)[0] in ("argmax", "eos")
        and getattr(tower, "cls_emb", None) is None
        and all(type(block) is ResidualAttentionBlock for block in tower.transformer.resblocks)
    )


def _pooling(tower: Any) -> tuple[str, int]:
    if isinstance(tower, CLIP):
        return tower.text_pool_type, tower.text_eos_id
    return tower.pool_type, tower.eos_id


class PromptEncoder:
    def __init__(self, tower: Any) -> None:
        self._tower = tower
        self._blocks = list(tower.transformer.resblocks)
        self._device: torch.device = tower.positional_embedding.device
        self.packing = packing_for(self._device)
        self.width: int = tower.positional_embedding.shape[1]

    def pack(self, prompts: Sequence[Tokens]) -> PackedPrompts:
        """Pack prompts, each cut after the token at which the tower pools."""
        rule, end_token = _pooling(self._tower)
        ends = [prompt.index(max(prompt) if rule == "argmax" else end_token) for prompt in prompts]
        cut = [prompt[: end + 1] for prompt, end in zip(prompts, ends, strict=True)]
        return pack(cut, self._device, self.packing)

    def encode(self, prompts: PackedPrompts, context: Tensor | None = None, start: int = 1) -> Tensor:
        """One embedding a prompt, not yet of unit length.

        The rows of `context` replace the shared prefix's token vectors from position `start` on.
        """
        vectors = self._tower.token_embedding(prompts.prefix.tokens)
        if context is not None:
            vectors = torch.cat([vectors[:start], context, vectors[start + len(context) :]])
        prefix = self._run_prefix(vectors, prompts.prefix)
        jobs = [(partial(self._run_chunk, chunk, prefix), len(chunk.tokens)) for chunk in prompts.chunks]
        widths = len(self._blocks) * self.width
        ends = run_within_budget(jobs, self.packing, widths, learning=vectors.requires_grad)
        return self._project(self._tower.ln_final(ends)).index_select(0, prompts.rows)

    def _run_prefix(self, vectors: Tensor, chunk: TokenChunk) -> list[KeysAndValues]:
        x = vectors + self._tower.positional_embedding[chunk.positions]
        layers = []
        for block in self._blocks:
            queries, keys, values = _queries_keys_values(block, x)
            layers.append((keys, values))
            if block is not self._blocks[-1]:
                nothing_before = (keys[:, :0], values[:, :0])
                x = _finish(
                    block, x, _attend(queries[:, None], keys[:, None], values[:, None], nothing_before)
                )
        return layers

    def _run_chunk(self, chunk: TokenChunk, prefix: list[KeysAndValues]) -> Tensor:
        """The last layer's output at the end of each of the chunk's sequences."""
        x: Tensor = self._tower.token_embedding(chunk.tokens)
        x = x + self._tower.positional_embedding[chunk.positions]
        with fast_linear_layers(self._device):
            for block, before in zip(self._blocks, prefix, strict=True):
                parts = _queries_keys_values(block, x)
                groups = zip(*(_by_group(part, chunk) for part in parts), strict=True)
                attended = torch.cat([_attend(q, k, v, before) for q, k, v in groups], dim=1)
                if block is self._blocks[-1]:
                    x, attended = x.index_select(0, chunk.ends), attended.index_select(1, chunk.ends)
                x = _finish(block, x, attended)
        return x

    def _project(self, x: Tensor) -> Tensor:
        projection = self._tower.text_projection
        if projection is None:
            return x
        projected: Tensor = projection(x) if isinstance(projection, torch.nn.Linear) else x @ projection
        return projected


def _queries_keys_values(block: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each comes as heads x tokens x head width, with the queries already scaled."""
    attention = block.attn
    joined = linear(block.ln_1(x), attention.in_proj_weight, attention.in_proj_bias)
    split = joined.unflatten(1, (3, attention.num_heads, attention.head_dim)).permute(1, 2, 0, 3)
    queries, keys, values = split.unbind()
    return (queries * attention.scale).contiguous(), keys.contiguous(), values.contiguous()


def _by_group(part: Tensor, chunk: TokenChunk) -> list[Tensor]:
    """One heads x sequences x length x head width block for each length in the chunk."""
    pieces = part.split([count * length for count, length in chunk.groups], dim=1)
    return [piece.unflatten(1, group) for piece, group in zip(pieces, chunk.groups, strict=True)]


def _attend(queries: Tensor, keys: Tensor, values: Tensor, prefix: KeysAndValues) -> Tensor:
    """Causal attention over the prefix and each sequence's own tokens, as heads x tokens x head width.

    The prefix is never copied out to the sequences.
    """
    prefix_keys, prefix_values = prefix
    _, count, length, _ = queries.shape
    future = queries.new_full((length, length), -torch.inf).triu(1)
    on_prefix = queries.flatten(1, 2) @ prefix_keys.mT
    on_own = (queries @ keys.mT + future).flatten(1, 2)
    weights = torch.cat([on_prefix, on_own], dim=2).softmax(dim=2)
    to_prefix, to_own = weights.split([prefix_keys.shape[1], length], dim=2)
    from_own = to_own.unflatten(1, (count, length)) @ values
    attended: Tensor = to_prefix @ prefix_values + from_own.flatten(1, 2)
    return attended


def _finish(block: Any, x: Tensor, attended: Tensor) -> Tensor:
    """The rest of a residual block, after its attention weights have been applied."""
    x = x + block.ls_1(block.attn.out_proj(attended.transpose(0, 1).flatten(1)))
    finished: Tensor = x + block.ls_2(block.mlp(block.ln_2(x)))
    return finished
