"""What a call and a first compile cost the host, against Triton."""

import functools
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import warploom

from .clocks import host_time, wall_time
from .gemm import product_case
from .harness import Case, Setting

SOURCE = Path(__file__).with_name("kernels.tile")
TILES = [(64, 64), (128, 128), (128, 256)]


@functools.cache
def triton_gemm() -> Any:
    from .triton_gemm import gemm

    return gemm


def small_call(setting: Setting) -> Iterator[Case]:
    """Host time of one small call"""
    x, weight = setting.gaussian(64, 64), setting.gaussian(64, 64)
    ours, theirs = torch.empty_like(x), torch.empty_like(x)
    gemm = warploom.compile(SOURCE).gemm

    def kernel() -> Tensor:
        gemm(x, weight, ours)
        return ours

    def triton() -> Tensor:
        triton_gemm()[(1, 1)](x, weight, theirs, 64, 64, 64, 64, 0)
        return theirs

    def allocating_triton() -> Tensor:
        # The quickest of PyTorch's public ways to allocate a given shape.
        y = x.new_empty((64, 64))
        triton_gemm()[(1, 1)](x, weight, y, 64, 64, 64, 64, 0)
        return y

    bare = {"Triton": triton}
    calls: dict[str, tuple[Callable[[], Tensor], dict[str, Callable[[], Tensor]]]] = {
        "`linear`, with its output's allocation": (
            lambda: warploom.linear(x, weight),
            {"Triton and `new_empty`": allocating_triton},
        ),
        "`linear` with `out`": (lambda: warploom.linear(x, weight, out=ours), bare),
        "a kernel from `compile`": (kernel, bare),
    }
    for workload, (call, peers) in calls.items():
        case = product_case(setting, x, weight, call, peers)
        yield replace(case, workload=workload, operations=None, clock=host_time)


def first_result_case(setting: Setting, folder: Path, rows: int, columns: int) -> Case:
    size = setting.size(4096, 64)
    x, weight = setting.gaussian(size, size), setting.gaussian(size, size)
    ours, theirs = torch.empty_like(x), torch.empty_like(x)
    text = SOURCE.read_text(encoding="utf-8").replace("BM = 64, BN = 64", f"BM = {rows}, BN = {columns}")

    def compile_and_run() -> Tensor:
        # A new name misses our cache and the driver's.
        name, path = f"gemm_{secrets.token_hex(8)}", folder / "gemm.tile"
        path.write_text(text.replace("kernel gemm", f"kernel {name}"), encoding="utf-8")
        warploom.compile(path)[name](x, weight, ours)
        return ours

    def triton() -> Tensor:
        launch = triton_gemm()[(size // rows, size // columns)]
        launch(x, weight, theirs, size, size, rows, columns, secrets.randbits(30), num_warps=8, num_stages=3)
        return theirs

    case = product_case(setting, x, weight, compile_and_run, {"Triton": triton})
    return replace(case, workload=f"GEMM, {rows}×{columns} tiles", operations=None, clock=wall_time)


def first_result(setting: Setting) -> Iterator[Case]:
    """From source to the first result, nothing cached"""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, WARPLOOM_CACHE=folder, TRITON_CACHE_DIR=folder),
    ):
        for tiles in TILES if setting.is_real else TILES[:1]:
            yield first_result_case(setting, Path(folder), *tiles)
