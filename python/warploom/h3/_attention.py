"""The module on one GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from .. import _operators
from .._modulate_rows import modulate_rows
from .._rope import rms_rope_split_half_
from ._projection import Activations, Operand, Projection, SharePeak

#: From `q`, `k` and `v` to the result, all `[1, S, H, 128]`.
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
#: Shift and scale, `[M, C]`, and each token's row of them: `[S]`, or segments `(start, stop, row or rows)`.
Modulation = tuple[Tensor, Tensor, Tensor | Sequence[tuple[int, int, int | Tensor]]]

HEAD_SIZE = 128
#: Half of H3's heads, which take a third less memory than all of them and 3% more time.
HEADS_AT_ONCE = 28
exact_attention: Attend = functools.partial(_operators.attention, tokens_first=True)


def rope_table(positions: Tensor, inv_freq: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """The rotations `[1, S, 1, 48, 2, 2]` for each token's time, height and width, `[S, 3]`, and `rope.inv_freq`."""
    angles = (positions.float()[:, :, None] * inv_freq.float()).flatten(1)
    entries = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], -1)
    return entries.view(1, len(angles), 1, angles.shape[1], 2, 2).to(dtype)


def modulated(x: Tensor, modulation: Modulation | None) -> Tensor:
    if modulation is None:
        return x
    shift, scale, rows = modulation
    if not isinstance(rows, Tensor):
        segments, rows = rows, x.new_full((len(x),), -1, dtype=torch.int32)
        for start, stop, row in segments:
            if isinstance(row, int) and not 0 <= row < len(shift):
                raise ValueError(f"a segment names row {row}, but `shift` has {len(shift)}")
            rows[start:stop] = row
    return modulate_rows(x, scale.to(x.dtype), shift.to(x.dtype), rows.int())


def columns_of(heads: range) -> slice:
    return slice(heads.start * HEAD_SIZE, heads.stop * HEAD_SIZE)


class H3Attention(torch.nn.Module):
    """Modulation, `qkv_proj`, RMSNorm and split-half RoPE of queries and keys, attention, and `out_proj`.

    Args:
        q_norm: `[128]`, as `k_norm` is.
        attention: Takes `q`, `k` and `v` as `[1, S, H, 128]` views, and gives that shape. It is exact by default.
        heads_at_once: Project and attend with this many heads at a time, or with `None` all of them.
    """

    q_norm: Tensor
    k_norm: Tensor

    def __init__(
        self,
        qkv_proj: Projection,
        out_proj: Projection,
        q_norm: Tensor,
        k_norm: Tensor,
        *,
        attention: Attend = exact_attention,
        heads_at_once: int | None = HEADS_AT_ONCE,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        self.heads, rest = divmod(out_proj.in_features, HEAD_SIZE)
        if rest or not self.heads or qkv_proj.out_features != 3 * out_proj.in_features:
            raise ValueError(
                f"`qkv_proj` gives {qkv_proj.out_features} columns and `out_proj` takes {out_proj.in_features}, but the"
                f" first must be three times the second, in whole heads of {HEAD_SIZE}"
            )
        if q_norm.shape != (HEAD_SIZE,) or k_norm.shape != (HEAD_SIZE,):
            raise ValueError(f"the norms have shapes {list(q_norm.shape)} and {list(k_norm.shape)}, not [{HEAD_SIZE}]")
        if heads_at_once is not None and heads_at_once < 1:
            raise ValueError(f"`heads_at_once` is {heads_at_once}, but must be at least 1")
        self.qkv_proj, self.out_proj = qkv_proj, out_proj
        self.attention, self.heads_at_once, self.eps = attention, heads_at_once, eps
        self.register_buffer("q_norm", q_norm.detach())
        self.register_buffer("k_norm", k_norm.detach())

    @classmethod
    def from_state_dict(
        cls, tensors: Mapping[str, Tensor], prefix: str = "", *, activations: Activations = "auto", **options: Any
    ) -> H3Attention:
        """The module whose keys start with `prefix`. `activations` is as for `Projection`."""
        keys = [f"{prefix}{name}.weight" for name in ("qkv_proj", "out_proj", "q_norm", "k_norm")]
        if missing := [key for key in keys if key not in tensors]:
            raise ValueError(f"the checkpoint has no {', '.join(missing)}; a prefix is such as 'blocks.0.attn.'")
        first, last = (
            Projection.from_state_dict(tensors, prefix + own, activations) for own in ("qkv_proj", "out_proj")
        )
        return cls(first, last, tensors[keys[2]], tensors[keys[3]], **options)

    @classmethod
    def from_safetensors(
        cls, path: str | PathLike[str], prefix: str = "", *, device: str | torch.device = "cpu", **options: Any
    ) -> H3Attention:
        """As `from_state_dict`, reading only this module's tensors. It needs the package `safetensors`."""
        with import_module("safetensors").safe_open(path, "pt") as file:
            keys = [key for key in list(file.keys()) if key.startswith(prefix) and key[len(prefix) :].count(".") == 1]
            return cls.from_state_dict({key: file.get_tensor(key) for key in keys}, prefix, **options).to(device)

    def forward(
        self,
        x: Tensor,
        rope_freqs: Tensor | None = None,
        modulation: Modulation | None = None,
        transformer_options: object = None,
    ) -> Tensor:
        """From `[S, C]` to `[S, C]`.

        Args:
            x: The normalised tokens, in bfloat16 or float16.
            rope_freqs: `[1, S, 1, pairs, 2, 2]`, as `rope_table` gives. Without it, heads are only normalised.
            modulation: `(shift, scale, rows)`. A token whose row is in neither table stays as it is.
            transformer_options: Unused. With it, the module can stand in for ComfyUI's.
        """
        self.check(x, rope_freqs)
        y: Tensor = self.out_proj(self.attend(modulated(x, modulation), rope_freqs, self.mix))
        return y

    def check(self, x: Tensor, rope_freqs: Tensor | None) -> None:
        if x.shape[1:] != (self.qkv_proj.in_features,) or x.dtype not in (torch.bfloat16, torch.float16):
            raise ValueError(
                f"`x` is {x.dtype} {list(x.shape)}, but must be 16-bit [tokens, {self.qkv_proj.in_features}]"
            )
        if rope_freqs is not None and (rope_freqs.shape[:3], rope_freqs.shape[4:]) != ((1, len(x), 1), (2, 2)):
            raise ValueError(f"`rope_freqs` has shape {list(rope_freqs.shape)}, not [1, {len(x)}, 1, pairs, 2, 2]")

    def head_groups(self, multiple: int) -> list[range]:
        step = -(-(self.heads_at_once or self.heads) // multiple) * multiple
        return [range(start, min(start + step, self.heads)) for start in range(0, self.heads, step)]

    def qkv_of(self, heads: range) -> Projection:
        """The rows of `qkv_proj` that give these heads' queries, keys and values."""
        thirds = (range(heads.start + third * self.heads, heads.stop + third * self.heads) for third in range(3))
        return self.qkv_proj if len(heads) == self.heads else self.qkv_proj.part([columns_of(own) for own in thirds])

    def mix(self, qkv: Tensor) -> Tensor:
        """From `[S, 3, heads, 128]` to `[S, heads, 128]`."""
        return self.attention(*qkv[None].unbind(2))[0]

    def attend(
        self,
        h: Tensor,
        table: Tensor | None,
        mix: Callable[[Tensor], Tensor],
        share_peak: SharePeak | None = None,
        processes: int = 1,
    ) -> Tensor:
        """All between the modulation and `out_proj`. `mix` gets a multiple of `processes` heads."""
        operand, groups = self.qkv_proj.operand(h, share_peak), self.head_groups(processes)
        if len(groups) == 1:
            return mix(self.project(operand, groups[0], table, h.dtype)).flatten(1)
        attended = h.new_empty(len(h), self.heads * HEAD_SIZE)
        for heads in groups:
            attended[:, columns_of(heads)] = mix(self.project(operand, heads, table, h.dtype)).flatten(1)
        return attended

    def project(self, operand: Operand, heads: range, table: Tensor | None, dtype: torch.dtype) -> Tensor:
        qkv = self.qkv_of(heads).multiply(operand, dtype).view(len(operand[0]), 3, len(heads), HEAD_SIZE)
        if table is None:
            table = torch.eye(2, device=qkv.device).repeat(1, 1, 1, HEAD_SIZE // 2, 1, 1)
        q, k = qkv[None, :, 0], qkv[None, :, 1]
        rms_rope_split_half_(q, k, table, self.q_norm, self.k_norm, self.eps, 2 * table.shape[3])
        return qkv
