"""Every argument reaches 8-bit attention and the entry points over it. Their numerics are tested in depth in Rust."""

import weakref

import pytest
import torch
from support import attend, gaussian, scores, script

import warploom
from warploom import temporal_attention
from warploom._availability import multiplies
from warploom.temporal_attention import TemporalPolicy


def assert_quantized(actual, expected, limit=0.03):
    """Within the limit of the arithmetic, and too far off to have run exactly."""
    assert actual.shape == expected.shape and actual.is_contiguous()
    assert 2**-8 < (actual.double() - expected).norm() / expected.norm() <= limit


def heads(device, tokens=70, size=64, dtype=torch.bfloat16):
    return [gaussian(device, 1, 2, tokens, size, dtype=dtype) for _ in range(3)]


@pytest.mark.parametrize(("precision", "limit"), [("int8", 0.03), ("int8-fp16", 0.02), ("int8-fp8", 0.05)])
def test_both_operators_take_a_precision(device, precision, limit):
    q, k, v = heads(device, size=128)
    assert_quantized(warploom.attention(q, k, v, precision=precision), attend(scores(q, k), v), limit)
    first = torch.zeros(1, 2, 2, 1, dtype=torch.int32, device=device)
    o = warploom.block_sparse_attention(q, k, v, first, first[..., 0] + 1, precision=precision)
    assert_quantized(o, attend(scores(q, k[:, :, :64]), v[:, :, :64]), limit)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_two_steps_equal_one_and_let_the_inputs_go(device, dtype):
    (q, k, v), visible = heads(device, dtype=dtype), torch.rand(70, device=device) < 0.7
    o = warploom.int8_attention(q, k, v, scale=0.1, attn_mask=visible)
    assert o.dtype == dtype and warploom.int8_attention_is_available(device)
    assert_quantized(o, attend(scores(q, k, 0.1), v, visible))
    handle = warploom.prequantize_int8_attention(q, k, v, scale=0.1, attn_mask=visible)
    inputs = [weakref.ref(tensor) for tensor in (q, k, v)]
    del q, k, v
    assert not any(tensor() is not None for tensor in inputs)
    assert torch.equal(warploom.int8_attention_from_prequantized(handle), o)


@pytest.mark.parametrize("name", ["", "_qk_int8_pv_fp16_cuda", "_qk_int8_pv_fp8_cuda_sm90", "_qk_int8_pv_fp16_triton"])
def test_sage_entry_points_keep_their_layout_and_give_lse(device, name):
    (q, k, v), causal = heads(device), torch.ones(70, 70, dtype=torch.bool, device=device).tril()
    by_token = [tensor.transpose(1, 2).contiguous() for tensor in (q, k, v)]
    o, lse = getattr(warploom, f"sageattn{name}")(*by_token, "NHD", is_causal=True, sm_scale=0.1, return_lse=True)
    assert_quantized(o, attend(scores(q, k, 0.1), v, causal).transpose(1, 2), 0.05)
    assert (lse - scores(q, k, 0.1).masked_fill(~causal, -torch.inf).logsumexp(-1)).abs().max() < 0.05


def test_sage_options_are_ignored_or_refused(device):
    q, k, v = heads(device)
    assert_quantized(warploom.sageattn(q, k, v, smooth_k=False), attend(scores(q, k), v))
    coarsest = warploom.sageattn3_blackwell(q, k, v)
    assert torch.equal(coarsest, warploom.attention(q, k, v, precision="nvfp4"))
    assert_quantized(coarsest, attend(scores(q, k), v), limit=0.23 if multiplies("e2m1", device) else 0.03)
    with pytest.raises(ValueError, match="`attn_mask`"):
        warploom.sageattn3_blackwell(q, k, v, attn_mask=q)
    for entry in (warploom.sageattn, warploom.sageattn3_blackwell):
        with pytest.raises(TypeError, match="`tokens_first`"):
            entry(q, k, v, tokens_first=True)
    for option in ("tensor_layout", "qk_quant_gran", "pv_accum_dtype"):
        with pytest.raises(ValueError, match=f"`{option}`"):
            warploom.sageattn_qk_int8_pv_fp8_cuda(q, k, v, **{option: "other"})


@pytest.mark.parametrize("name", ["", "_qk_int8_pv_fp16_cuda", "_qk_int8_pv_fp8_cuda_sm90"])
def test_sage_entry_points_take_the_keywords_that_comfyui_passes(device, name):
    (q, k, v), visible = heads(device), torch.rand(70, 70, device=device) < 0.7
    o = getattr(warploom, f"sageattn{name}")(q, k, v, attn_mask=visible, dropout_p=0.0)
    assert (o.double() - attend(scores(q, k), v, visible)).norm() < 0.03 * o.norm()


def test_packed_sequences_see_only_themselves(device):
    q, k, v = heads(device)
    starts = torch.tensor([0, 30, 30, 70], dtype=torch.int32, device=device)
    o = warploom.sageattn_varlen(*(x[0].transpose(0, 1) for x in (q, k, v)), starts, starts, 40, 40)
    is_late = torch.arange(70, device=device) >= 30
    assert_quantized(o, attend(scores(q, k), v, is_late[:, None] == is_late)[0].transpose(0, 1))


def test_the_first_step_refuses_a_mask_that_the_second_would(device):
    with pytest.raises(ValueError, match="`attn_mask`"):
        warploom.prequantize_int8_attention(*heads(device), attn_mask=torch.zeros(3, 5, device=device))


def test_a_temporal_policy_lowers_far_frames_also_when_compiled(device):
    (q, k, v), policy = heads(device, size=128), TemporalPolicy(2, 32, 40, 60, 15, 10, [0.0, 0.5], strength=1.0)
    bias = torch.zeros(70, 70, device=device)
    bias[40:50, 17:32] = bias[50:60, 2:17] = -(((0.5 - 0.2) / 0.25) ** 2)
    o = temporal_attention.int8_attention(q, k, v, policy)
    assert_quantized(o, attend(scores(q, k) + bias, v))
    compiled = torch.compile(temporal_attention.int8_attention, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(q, k, v, policy), o)


def test_bad_policies_are_refused():
    for times in ([0.5, 0.5], [0.0, torch.inf], [torch.nan]):
        with pytest.raises(ValueError, match="`frame_times`"):
            TemporalPolicy(0, 2, 2, 4, 1, 1, times)
    with pytest.raises(ValueError, match="`source_stop`"):
        TemporalPolicy(0, 2.5, 3, 5, 1, 1, [0, 1])
    with pytest.raises(ValueError, match="`falloff` is 0"):
        TemporalPolicy(0, 2, 2, 4, 1, 1, [0, 1], falloff=0)
    with pytest.raises(ValueError, match="`target_stop` is 5"):
        TemporalPolicy(0, 2, 2, 5, 1, 1, [0, 1])


def test_aliases_stand_in_only_for_what_is_missing(tmp_path):
    source = f"""
        import sys, warploom
        sys.path[:] = [{str(tmp_path)!r}]
        print(warploom.install_aliases(), warploom.install_aliases())
        import comfy_kitchen.temporal_attention, sageattention, sol_kernel
        assert sol_kernel.sol_attn is warploom.sol_attn_rows
        from sageattn3.api import sageattn3_blackwell
        assert sageattn3_blackwell is warploom.sageattn3_blackwell
        assert comfy_kitchen.temporal_attention.VERSION == "h3_native_temporal_kernel_v1"
        print(sageattention.sageattn is warploom.sageattn, comfy_kitchen.int8_attention is warploom.int8_attention)
    """
    assert script(source).endswith("[]\nTrue True\n")
    script("import warploom; warploom.install_aliases(); from sageattention.core import sageattn, sageattn_varlen")
    (tmp_path / "sageattention.py").write_text("sageattn = None")
    (tmp_path / "comfy_kitchen").mkdir()
    (tmp_path / "comfy_kitchen/__init__.py").write_text("int8_attention = None")
    output = script(source)
    assert output.endswith("[]\nFalse False\n") and "'sageattention'" not in output
