"""The quantizers, RoPE and the norms, which memory bandwidth bounds."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import warploom

from .clocks import Call
from .harness import Case, Setting
from .products import RANK, int4_values

#: What quantizing Gaussian values costs, with a little room.
FP4_ERROR, INT4_ERROR, FP8_ERROR, INT8_ERROR, BF16_ERROR = 0.11, 0.125, 0.045, 0.02, 2**-8
#: One of each kind.
SOME = {"quantize_per_tensor_fp8", "quantize_nvfp4", "quantize_int8_rowwise", "adaln", "rms_rope"}


@dataclass
class Workload:
    operator: str
    arguments: tuple[Any, ...]
    #: For each element of the input: each argument read once and each result written once, unless noted.
    bytes_moved: float
    error_limit: float
    #: Gives the values that a result stands for.
    decoded: Callable[[Any], Tensor] = lambda y: y
    #: The exact values of the sampled rows, if they are not those of the input.
    expected: Tensor | None = None
    note: str = ""


def quantizers(x: Tensor) -> Iterator[Workload]:
    one, g = torch.ones((), device=x.device), x.abs().max().float() / 2688
    noise = torch.randint(256, x.shape, dtype=torch.uint8, device=x.device)
    yield Workload("quantize_per_tensor_fp8", (x, one), 3, FP8_ERROR)
    yield Workload("dequantize_per_tensor_fp8", (x.to(torch.float8_e4m3fn), one), 3, FP8_ERROR)
    yield Workload("stochastic_rounding_fp8", (x, noise), 4, FP8_ERROR)
    codes, scales = warploom.quantize_nvfp4(x, g)
    yield Workload("quantize_nvfp4", (x, g), 2.5625, FP4_ERROR, lambda y: warploom.dequantize_nvfp4(y[0], g, y[1]))
    yield Workload("dequantize_nvfp4", (codes, g, scales), 2.5625, FP4_ERROR)
    yield Workload("quantize_mxfp8", (x,), 3.03125, FP8_ERROR, lambda y: warploom.dequantize_mxfp8(*y))
    yield Workload("dequantize_mxfp8", warploom.quantize_mxfp8(x), 3.03125, FP8_ERROR)
    smoothed = x, x.new_ones(x.shape[1]), x.new_empty(x.shape[1], RANK).normal_()
    yield Workload("quantize_svdquant_w4a4", smoothed, 2.53125, INT4_ERROR, lambda y: int4_values(y[0], y[1]))
    yield Workload("quantize_int8_rowwise", (x,), 3, INT8_ERROR, lambda y: y[0] * y[1])
    # No code can be written before all of the input has been read.
    yield Workload("quantize_int8_tensorwise", (x,), 5, INT8_ERROR, lambda y: y[0] * y[1], note=", two reads")
    yield Workload("dequantize_int8_simple", warploom.quantize_int8_rowwise(x), 5, INT8_ERROR)


def norms(x: Tensor, rows: Tensor) -> Iterator[Workload]:
    scale, shift = torch.randn(2, 1, x.shape[1], dtype=x.dtype, device=x.device)
    references: dict[str, Callable[..., Tensor]] = {"adaln": F.layer_norm, "rms_adaln": F.rms_norm}
    for operator, norm in references.items():
        expected = norm(x[rows].double(), x.shape[1:], eps=1e-6) * (1 + scale.double()) + shift
        yield Workload(operator, (x, scale, shift), 4, BF16_ERROR, expected=expected)


def rotations(x: Tensor, rows: Tensor) -> Iterator[Workload]:
    size = 128 if x.shape[1] % 128 == 0 else 96
    heads, weight = x.view(1, len(x), -1, size), torch.ones(size, dtype=x.dtype, device=x.device)

    def workload(operator: str, pairs: int, *options: Any, note: str = "") -> Workload:
        angles = 6 * torch.rand(1, len(x), 1, pairs, device=x.device)
        table = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], -1).unflatten(-1, (2, 2))
        expected = F.rms_norm(heads[0, rows].double(), (size,)) if options else heads[0, rows].double()
        turning = expected[..., : 2 * pairs]
        vectors = turning.unflatten(-1, (2, -1)).mT if "split" in operator else turning.unflatten(-1, (-1, 2))
        vectors.copy_((table[0, rows].double() @ vectors[..., None])[..., 0])
        is_in_place = operator.endswith("_")
        q, k, _ = torch.stack([heads] * 3, 2).unbind(2) if is_in_place else (heads, heads.clone(), None)
        moved, arguments = 8 + table.nbytes / x.numel(), (q, k, table, *options)
        return Workload(operator, arguments, moved, BF16_ERROR, lambda y: y[1].flatten(2)[0], expected.flatten(1), note)

    yield workload("apply_rope", size // 2)
    yield workload("apply_rope_split_half", size // 2)
    yield workload("rms_rope", size // 2, weight)
    yield workload("rms_rope_split_half_", size // 2, weight, note=", packed")
    yield workload("rms_rope_split_half_", 3 * size // 8, weight, None, 1e-6, 3 * size // 4, note=", packed, ¾ turned")


def copy(own: Workload, x: Tensor) -> dict[str, Call]:
    source, target = torch.empty(2, int(own.bytes_moved * x.numel()) // 1024, 256, dtype=x.dtype, device=x.device)
    return {"a copy of the bytes moved": partial(target.copy_, source.normal_())}


def kitchen(own: Workload, _: Tensor) -> dict[str, Call]:
    return {"Comfy Kitchen": lambda: getattr(import_module("comfy_kitchen"), own.operator)(*own.arguments)}


def cases(
    setting: Setting, x: Tensor, yardsticks: Callable[[Workload, Tensor], dict[str, Call]], only: Container[str] = ()
) -> Iterator[Case]:
    rows = setting.sample(len(x))

    def case(own: Workload) -> Case:
        return Case(
            f"`{own.operator}`{own.note}, {len(x)}×{x.shape[1]}",
            partial(getattr(warploom, own.operator), *own.arguments),
            {},
            x[rows].double() if own.expected is None else own.expected,
            lambda y: own.decoded(y)[rows].float(),
            own.error_limit,
            yardsticks=yardsticks(own, x),
            bytes_moved=own.bytes_moved * x.numel(),
        )

    workloads = chain(quantizers(x), norms(x, rows), rotations(x, rows))
    return (case(own) for own in workloads if not only or own.operator in only)


def large(setting: Setting) -> Iterator[Case]:
    """Quantizers, RoPE and norms, bf16"""
    return cases(setting, setting.gaussian(setting.size(37760, 8), setting.size(7168, 128)), copy)


def unaligned(setting: Setting) -> Iterator[Case]:
    """Some of them on a view that starts one element off, with an odd row stride"""
    return cases(setting, setting.gaussian(setting.size(4099, 3), setting.size(3073, 97))[:, 1:], copy, SOME)


def small(setting: Setting) -> Iterator[Case]:
    """Some of them on a small input"""
    return cases(setting, setting.gaussian(setting.size(1056, 3), setting.size(1440, 96)), kitchen, SOME)
