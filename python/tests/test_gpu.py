"""Streams, graphs and devices on real GPUs. test_driver.py checks the same against a mock driver."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from support import KERNELS, assert_close, attend, gaussian, needs_gpu, product, scores

import warploom

pytestmark = needs_gpu


def test_calls_queue_behind_the_current_stream():
    ready = gaussian("cuda", 3, 1, 2, 130, 64)
    late = torch.zeros_like(ready)
    warploom.attention(*late)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late.copy_(ready)
        assert_close(warploom.attention(*late), attend(scores(ready[0], ready[1]), ready[2]))


def test_a_graph_captures_calls_never_seen_before():
    x, weight, axpy = gaussian("cuda", 333, 72), gaussian("cuda", 3 * 96, 72) / 8, warploom.compile(KERNELS).axpy

    def block():
        o = warploom.attention(*warploom.linear(x, weight).view(1, 1, 333, 3, 96).unbind(3))[0, 0]
        axpy(o, total := torch.ones_like(o), 2)
        return total

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = block()
    x.normal_()
    graph.replay()
    assert torch.equal(captured, block())


def test_a_graph_captures_8_bit_attention():
    heads, visible = gaussian("cuda", 3, 1, 2, 333, 128), torch.rand(333, device="cuda") < 0.5
    policy = warploom.temporal_attention.TemporalPolicy(0, 100, 200, 300, 50, 50, [0.0, 0.5])

    def block():
        masked = warploom.int8_attention(*heads, attn_mask=visible)
        return masked + warploom.temporal_attention.int8_attention(*heads, policy)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = block()
    heads.normal_()
    graph.replay()
    assert torch.equal(captured, block())


def test_a_policy_serves_one_stream_while_another_is_held_up():
    heads, times = gaussian("cuda", 3, 1, 2, 333, 128), [0.125, 0.875]
    attend_with = warploom.temporal_attention.int8_attention
    policy = warploom.temporal_attention.TemporalPolicy(0, 100, 200, 300, 50, 50, times)
    attend_with(*heads, replace(policy, frame_times=[0.0, 0.1]))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        late = attend_with(*heads, policy)
    with torch.cuda.stream(torch.cuda.Stream()):
        early = attend_with(*heads, policy)
    torch.cuda.synchronize()
    assert torch.equal(early, late)


def test_the_tensors_device_decides():
    last = torch.cuda.device_count() - 1
    x, weight = gaussian(last, 9, 64), gaussian(last, 48, 64)
    with torch.cuda.device(0), ThreadPoolExecutor(1) as pool:
        assert_close(warploom.linear(x, weight), product(x, weight))
        assert_close(pool.submit(warploom.linear, x, weight).result(), product(x, weight))
        assert torch.cuda.current_device() == 0
    with pytest.raises(ValueError, match=f"`weight` is on cpu, but `x` is on cuda:{last}"):
        warploom.linear(x, weight.cpu())


def test_every_operator_is_available():
    assert all(warploom.is_available(operator) for operator in warploom.OPERATORS)
    assert not warploom.is_available("linear", f"cuda:{torch.cuda.device_count()}")
