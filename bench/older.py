"""The code of earlier GPUs, run on this one. That stands in for none of them, but it shows a weak main loop."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from . import attention, low_bit
from .harness import Case, Setting

VARIABLE = "WARPLOOM_RESTRICT_TO"


def with_code_of(target: str, call: Callable[[], Tensor]) -> Tensor:
    os.environ[VARIABLE] = target
    try:
        return call()
    finally:
        del os.environ[VARIABLE]


def restricted(setting: Setting, target: str, case: Case) -> Case:
    """A build for the simulator need not have the target."""
    ours = partial(with_code_of, target, case.ours) if setting.is_real else case.ours
    return replace(case, workload=f"{case.workload}, {target} code", ours=ours)


def flash_attention_2(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v)


def dense(setting: Setting) -> Iterator[Case]:
    """bf16 attention on `mma.sync` alone"""
    case = attention.dense_case(setting, *(attention.SHAPES[0] if setting.is_real else (1, 1, 40, 24, 64, False)))
    assert isinstance(case.ours, partial)
    case.peers = {"FlashAttention-2": partial(flash_attention_2, *case.ours.args)}
    yield restricted(setting, "sm80", case)


def int8(setting: Setting) -> Iterator[Case]:
    """8-bit attention on `mma.sync` alone"""
    case = next(low_bit.image(setting))
    return (restricted(setting, target, case) for target in ("sm80", "sm89"))
