"""Dense attention against FlashAttention-3 and cuDNN, and block-sparse attention against FlexAttention."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import BlockMask, flex_attention

import warploom

from .harness import Case, Setting

#: Batch, heads, queries, keys, head size, and whether it is causal.
SHAPES = [
    (1, 24, 4608, 4608, 128, False),
    (1, 56, 37775, 37775, 128, False),
    (2, 16, 8192, 8192, 128, True),
    (2, 10, 4096, 4096, 64, False),
    (1, 40, 32760, 512, 128, False),
]
KEPT_SHARE = 0.2
#: Rounding the weights and the result to bf16 costs about 0.0025 between them.
ERROR_LIMIT = 2**-8


def reference(
    setting: Setting, q: Tensor, k: Tensor, v: Tensor, visible: Callable[[int, Tensor], Tensor]
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Some rows of the first and last head, and how to take them from a result.

    `visible` masks a head's rows; if it is not bool, it is added to their scores.
    """
    rows, heads = setting.sample(q.shape[2]), (0, -1)

    def exact(head: int) -> Tensor:
        scores = q[:, head, rows].double() @ k[:, head].double().mT * q.shape[-1] ** -0.5
        mask = visible(head, rows)
        scores = scores + mask if mask.is_floating_point() else scores.masked_fill(~mask, -torch.inf)
        return torch.matmul(scores.softmax(-1), v[:, head].double())

    return torch.stack([exact(head) for head in heads]), lambda o: torch.stack([o[:, head, rows] for head in heads])


def flash_attention_3(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Callable[[], Tensor]:
    by_token = [tensor.transpose(1, 2) for tensor in (q, k, v)]

    def call() -> Tensor:
        from fa3_fwd_interface import flash_attn_func

        result = flash_attn_func(*by_token, causal=causal)
        return torch.transpose(result[0] if isinstance(result, tuple) else result, 1, 2)

    return call


def sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options)


def by_head(setting: Setting, batch: int, heads: int, queries: int, keys: int, size: int) -> list[Tensor]:
    """Tokens before heads, as a model's projections leave them."""
    return [setting.gaussian(batch, length, heads, size).transpose(1, 2) for length in (queries, keys, keys)]


def exact_case(
    setting: Setting, q: Tensor, k: Tensor, v: Tensor, causal: bool = False, mask: Tensor | None = None
) -> Case:
    (batch, heads, queries, size), keys = q.shape, k.shape[2]
    positions, options = torch.arange(keys, device=setting.device), {"is_causal": causal, "attn_mask": mask}
    peers: dict[str, Callable[[], Tensor]] = {"cuDNN": partial(sdpa, SDPBackend.CUDNN_ATTENTION, q, k, v, **options)}
    if mask is None:
        peers["FlashAttention-3"] = flash_attention_3(q, k, v, causal)
    else:
        peers["PyTorch's efficient attention"] = partial(sdpa, SDPBackend.EFFICIENT_ATTENTION, q, k, v, **options)

    def visible(head: int, rows: Tensor) -> Tensor:
        if mask is None:
            return (positions <= rows[:, None]) | (not causal)
        return mask.expand(batch, heads, queries, keys)[:, head, rows]

    return Case(
        f"B{batch} H{heads} {queries}×{keys} D{size}" + (" causal" if causal else ""),
        partial(warploom.attention, q, k, v, attn_mask=mask, is_causal=causal),
        peers,
        *reference(setting, q, k, v, visible),
        ERROR_LIMIT,
        operations=(2 if causal else 4) * q.numel() * keys,
        bytes_moved=2 * (q.nbytes + k.nbytes),
    )


def dense_case(setting: Setting, batch: int, heads: int, queries: int, keys: int, size: int, causal: bool) -> Case:
    q, k, v = by_head(setting, batch, heads, queries, keys, size)
    return exact_case(setting, q, k, v, causal)


def dense(setting: Setting) -> Iterator[Case]:
    """bf16 attention"""
    for shape in SHAPES if setting.is_real else [(1, 2, 40, 24, 64, False), (2, 1, 40, 40, 64, True)]:
        yield dense_case(setting, *shape)


def sparse_case(setting: Setting, block: int, heads: int = 56, tokens: int = 37775, size: int = 128) -> Case:
    # Whole blocks, since FlexAttention is at its fastest when none needs a mask.
    heads, blocks = setting.size(heads, 1), setting.size(tokens // block, 3)
    length, kept = blocks * block, round(blocks * KEPT_SHARE)
    q, k, v = (setting.gaussian(1, heads, length, size) for _ in range(3))
    lists = torch.rand(1, heads, blocks, blocks, device=setting.device).argsort(-1).int()
    lists[..., :kept] = lists[..., :kept].sort(-1).values
    counts = torch.full((1, heads, blocks), kept, dtype=torch.int32, device=setting.device)

    def visible(head: int, rows: Tensor) -> Tensor:
        listed = lists[0, head, rows // block, :kept].long()
        return F.one_hot(listed, blocks).any(1).bool().repeat_interleave(block, -1)

    mask = BlockMask.from_kv_blocks(torch.zeros_like(counts), lists.clone(), counts, lists, BLOCK_SIZE=block)
    flex = torch.compile(flex_attention, dynamic=False, backend="inductor" if setting.is_real else "eager")
    tiles: Any = {"BLOCK_M": block, "BLOCK_N": 64}
    return Case(
        f"H{heads} S{length} D{size}, blocks of {block}",
        partial(warploom.block_sparse_attention, q, k, v, lists, counts, block_size=(block, block)),
        {"FlexAttention": partial(flex, q, k, v, block_mask=mask, kernel_options=tiles)},
        *reference(setting, q, k, v, visible),
        ERROR_LIMIT,
        operations=4 * heads * length * kept * block * size,
    )


def sparse(setting: Setting) -> Iterator[Case]:
    """bf16 block-sparse attention, 20% of the blocks"""
    return (sparse_case(setting, block) for block in (64, 128))
