"""Tuning what a run launches."""

import shutil

import pytest
import torch
from support import KERNELS, assert_close, gaussian, product

import warploom


def test_each_distinct_call_is_tuned_once_and_no_data_is_touched(device, tmp_path, capsys):
    axpy, results = warploom.compile(KERNELS).axpy, tmp_path / "results.ron"
    x, total = gaussian(device, 16, 64), torch.zeros(8, 32, device=device)

    def run():
        for _ in range(2):
            warploom.linear(x, x)
            axpy(torch.ones_like(total), total)

    reports = warploom.tune(run, results=results)
    assert total.eq(2).all()
    assert sorted(report["key"]["kernel"] for report in reports) == ["axpy", "linear"]
    assert all(report["tried"] and not report["rejected"] for report in reports)
    assert "linear K=64 L=1 M=16 N=16" in capsys.readouterr().err
    assert [report["tried"] for report in warploom.tune(run, results=results)] == [0, 0]
    assert all(report["tried"] for report in warploom.tune(run, results=results, again=True))


def test_a_search_goes_past_what_was_built(device, tmp_path):
    source = shutil.copy(KERNELS, tmp_path)
    a, c = gaussian(device, 64, 64), gaussian(device, 64, 64)
    gemm, results = warploom.compile(source).gemm, tmp_path / "results.ron"
    (built,) = warploom.tune(lambda: gemm(a, a, c=c), results=results)
    (searched,) = warploom.tune(lambda: gemm(a, a, c=c), results=results, search=True)
    assert searched["tried"] > built["tried"]
    warploom.compile(source).gemm(a, a, c=c.zero_())
    assert_close(c, product(a, a))


def test_a_failed_run_ends_its_recording():
    with pytest.raises(RuntimeError, match="another run is being recorded"):
        warploom.tune(lambda: warploom.tune(list))
    assert warploom.tune(list) == []
