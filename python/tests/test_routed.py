"""Every argument reaches Sol and spike attention. Their numerics are tested in depth in Rust."""

import pytest
import torch
from support import attend, gaussian, scores

import warploom


def heads_first(*tensors):
    return [x.transpose(1, 2) for x in tensors]


def assert_near(actual, expected):
    """Within the limit of 8 bits on Gaussian inputs."""
    assert actual.shape == expected.shape
    assert (actual.double() - expected).norm() <= 0.03 * expected.norm()


def test_sol_attn_without_a_tail_is_attention_over_its_lists(device):
    q, k, v = gaussian(device, 1, 330, 3, 1, 128).unbind(2)
    options = {"topk_ratio": 0.2, "tail": False, "sink_blocks": [0, 1], "sink_q": [1, 2], "scale": 0.05, "q_offset": 64}
    o, indices, counts = warploom.sol_attn(q[:, 64:], k, v, token_aug=256, return_route=True, **options)
    assert counts[0, 0, 1] == 6 and counts[0, 0, 0] < 6 and (indices[..., 0] == 0).all()
    listed = warploom.block_sparse_attention(*heads_first(q[:, 64:], k, v), indices, counts, scale=0.05)
    assert_near(o, listed.transpose(1, 2).double())


def test_sol_attn_takes_its_tensors(device):
    q, k, v, gate = (gaussian(device, 1, 64, 1, 128) for _ in range(4))
    visible, block_len = torch.arange(64, device=device) != 3, torch.tensor([40], dtype=torch.int32, device=device)
    o = warploom.sol_attn(q, k, v, key_bias=visible, block_len=block_len, coarse_gate=gate)
    q, k, v, gate, o = heads_first(*(x[:, :40] for x in (q, k, v, gate, o)))
    assert_near(o, attend(scores(q, k), v, visible[:40]) + gate * v.double().mean(2, keepdim=True))


def test_sol_attn_rows_with_only_sinks_is_dense(device):
    q, k, v = (gaussian(device, 1, 200, 1, 128) for _ in range(3))
    sinks = {"sink_blocks": (0, 2), "sink_tokens": 70, "tau": 9.0, "thresh_type": "exact"}
    o = warploom.sol_attn_rows(q, k, v, int8_qk=True, int8_pv=True, **sinks)
    q, k, v, o = heads_first(q, k, v, o)
    assert_near(o, attend(scores(q, k), v))


def test_spike_attention_gives_stats_and_lists(device):
    q, k, v = (gaussian(device, 1, 2, 256, 64) for _ in range(3))
    o, stats, indices, counts = warploom.spike_attention(
        q, k, v, event_cap_pct=0.25, return_stats=True, return_route=True
    )
    assert stats == {"kept_events_pct": 25, "flops_saved_pct": 75}
    assert torch.equal(o, warploom.block_sparse_attention(q, k, v, indices, counts))
    assert_near(warploom.spike_attention(q, k, v, tau=0, event_cap_pct=1, precision="int8"), attend(scores(q, k), v))


@pytest.mark.parametrize(
    ("name", "options"),
    [("sol_attn", {"topk_ratio": 0.5}), ("sol_attn_rows", {}), ("spike_attention", {"return_stats": True})],
)
def test_they_compile_whole(device, name, options):
    def call(x):
        return getattr(warploom, name)(x, x, x, return_route=True, **options)

    compiled = torch.compile(call, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens in (77, 130):
        x = gaussian(device, 1, tokens, 1, 128)
        torch.testing.assert_close(compiled(x), call(x), rtol=0, atol=0)


@pytest.mark.parametrize("options", [{"sink_blocks": [1]}, {"q_offset": -1}, {"topk_ratio": 2}, {"key_order_from": 0}])
def test_a_bad_option_is_named(options):
    x = gaussian("cpu", 1, 3, 1, 128)
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        warploom.sol_attn(x, x, x, **options)


def test_availability(device):
    assert warploom.sol_attn_is_available(device) and not warploom.sol_attn_is_available(device, head_dim=64)
    assert warploom.sol_attn_rows_is_available(device) and warploom.spike_attention_is_available(device)


def test_temporal_sol_attn_with_dense_queries_is_the_dense_operator(device):
    q, k, v = (gaussian(device, 1, 1, 200, 128) for _ in range(3))
    policy = warploom.temporal_attention.TemporalPolicy(0, 60, 60, 200, 30, 70, [0.0, 1.0])
    o = warploom.temporal_attention.sol_attn(q, k, v, policy, sink_q=(0, 4))
    assert_near(o, warploom.temporal_attention.int8_attention(q, k, v, policy).double())
