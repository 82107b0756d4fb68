"""The module across the processes of a `torch.distributed` group, each of which has a run of the tokens."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from ._attention import H3Attention, Modulation, columns_of, modulated


class Ranks:
    """The exchanges within a group, whose processes may have unequal numbers of rows."""

    def __init__(self, group: dist.ProcessGroup | None) -> None:
        self.group, self.rank, self.size = group, dist.get_rank(group), dist.get_world_size(group)

    def check_divides(self, heads: int) -> None:
        if heads % self.size:
            raise ValueError(f"{heads} heads cannot be shared equally among {self.size} processes")

    def row_counts(self, x: Tensor, given: Sequence[int] | None) -> list[int]:
        if given is None:
            counts = x.new_zeros(self.size, dtype=torch.int64)
            counts[self.rank] = len(x)
            dist.all_reduce(counts, group=self.group)
            return counts.tolist()
        if len(given) != self.size or given[self.rank] != len(x):
            raise ValueError(f"`row_counts` is {list(given)}, but process {self.rank} of {self.size} has {len(x)} rows")
        return list(given)

    def largest(self, peak: Tensor) -> Tensor:
        dist.all_reduce(peak, dist.ReduceOp.MAX, self.group)
        return peak

    def to_all_rows(self, parts: Tensor, counts: list[int]) -> Tensor:
        """Sends `parts[r]`, which has this process's rows, to process `r`. Gives what came, in the order of ranks."""
        received = parts.new_empty(sum(counts), *parts.shape[2:])
        sent = parts.contiguous().flatten(0, 1)
        dist.all_to_all_single(received, sent, counts, [counts[self.rank]] * self.size, self.group)
        return received

    def to_own_rows(self, rows: Tensor, counts: list[int]) -> Tensor:
        """The inverse of `to_all_rows`."""
        received = rows.new_empty(self.size, counts[self.rank], *rows.shape[1:])
        dist.all_to_all_single(
            received.flatten(0, 1), rows.contiguous(), [counts[self.rank]] * self.size, counts, self.group
        )
        return received

    def gather(self, own: Tensor, counts: list[int]) -> Tensor:
        return self.to_all_rows(own.expand(self.size, *own.shape), counts)


class UlyssesAttention(torch.nn.Module):
    """Each process has all the weights and projects its own tokens. For the attention they trade tokens for heads."""

    def __init__(self, module: H3Attention, group: dist.ProcessGroup | None = None) -> None:
        super().__init__()
        self.module, self.ranks = module, Ranks(group)
        self.ranks.check_divides(module.heads)

    def forward(
        self,
        x: Tensor,
        rope_freqs: Tensor | None = None,
        modulation: Modulation | None = None,
        row_counts: Sequence[int] | None = None,
    ) -> Tensor:
        """As `H3Attention`, on this process's tokens. `row_counts`, every process's number of them, spares a wait."""
        self.module.check(x, rope_freqs)
        mix = functools.partial(self.mix, self.ranks.row_counts(x, row_counts))
        attended = self.module.attend(modulated(x, modulation), rope_freqs, mix, self.ranks.largest, self.ranks.size)
        y: Tensor = self.module.out_proj(attended, self.ranks.largest)
        return y

    def mix(self, counts: list[int], qkv: Tensor) -> Tensor:
        by_rank = qkv.unflatten(2, (self.ranks.size, qkv.shape[2] // self.ranks.size)).movedim(2, 0)
        attended = self.module.mix(self.ranks.to_all_rows(by_rank, counts))
        return self.ranks.to_own_rows(attended, counts).movedim(0, 1).flatten(1, 2)


class TensorParallelAttention(torch.nn.Module):
    """Each process keeps the weights of its own heads, runs them on all tokens, and sums the results for its own."""

    bias: Tensor | None

    def __init__(self, module: H3Attention, group: dist.ProcessGroup | None = None) -> None:
        super().__init__()
        self.ranks = Ranks(group)
        self.ranks.check_divides(module.heads)
        share = module.heads // self.ranks.size
        heads = range(self.ranks.rank * share, (self.ranks.rank + 1) * share)
        out_proj = module.out_proj.part([slice(None)], columns_of(heads), with_bias=False)
        self.shard = H3Attention(
            module.qkv_of(heads),
            out_proj,
            module.q_norm,
            module.k_norm,
            attention=module.attention,
            heads_at_once=module.heads_at_once,
            eps=module.eps,
        )
        self.register_buffer("bias", module.out_proj.bias)

    def forward(
        self,
        x: Tensor,
        rope_freqs: Tensor | None = None,
        modulation: Modulation | None = None,
        row_counts: Sequence[int] | None = None,
    ) -> Tensor:
        """As for `UlyssesAttention`."""
        self.shard.check(x, rope_freqs)
        counts = self.ranks.row_counts(x, row_counts)
        table = None if rope_freqs is None else self.ranks.gather(rope_freqs[0], counts)[None]
        attended = self.shard.attend(self.ranks.gather(modulated(x, modulation), counts), table, self.shard.mix)
        # Summed here in f32 and in the order of ranks, so that the result repeats.
        parts = self.ranks.to_own_rows(self.shard.out_proj(attended, self.ranks.largest), counts)
        total = parts.sum(0, dtype=torch.float32)
        return (total if self.bias is None else total + self.bias).to(x.dtype)
