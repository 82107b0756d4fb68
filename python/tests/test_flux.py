"""The FLUX single-stream block."""

import pytest
import torch
from flux_support import FP8, block_update, error, random_block, random_inputs
from support import ROOT, gaussian, python

import warploom


def in_two_calls(x, vec, pe, *weights, **options):
    q, k, v, mlp, gate = warploom.ssb_prepare(x, vec, pe, *weights[:8], **options)
    attn = warploom.attention(*(t.transpose(1, 2) for t in (q, k, v)), tokens_first=True).flatten(2)
    options.pop("quantize_mlp", None)
    return warploom.ssb_finish(x, attn, mlp, gate, *weights[8:], **options)


@pytest.mark.parametrize(("stored", "limit"), [(None, 0.01), (FP8, 0.06)])
def test_one_call_is_the_two_calls(device, stored, limit):
    inputs, weights = random_inputs(device, 2, 9, 256), random_block(device, 256, stored=stored)
    options = {"fp8_activations": True}
    y = warploom.flux_single_block(*inputs, *weights, **options)
    assert error(y.double() - inputs[0], block_update(*inputs, *weights)) < limit
    assert torch.equal(y, in_two_calls(*inputs, *weights, quantize_mlp=stored is FP8, **options))


@pytest.mark.parametrize(("target", "has_fp8"), [("sm80", False), ("sm90", True)])
def test_the_card_decides_whether_activations_are_quantized(monkeypatch, target, has_fp8):
    monkeypatch.setenv("WARPLOOM_DEVICE", f"sim:{target}")
    inputs, weights = random_inputs("cpu", 1, 9), random_block("cpu", stored=FP8)
    found = error(in_two_calls(*inputs, *weights).double() - inputs[0], block_update(*inputs, *weights))
    assert (0.01 < found < 0.06) if has_fp8 else found < 0.01


def test_masks_ranges_and_checkpoint_types(device):
    (x, _, _), weights = random_inputs(device, 2, 9), list(random_block(device, stored=FP8))
    weights[1], weights[2], weights[6] = float(weights[1]), weights[2].to(FP8), weights[6].float()
    vec, mask = (
        gaussian(device, 2, 2, 128),
        (torch.rand(2, 9, 9, device=device) < 0.5) | torch.eye(9, device=device).bool(),
    )
    options = {"modulation_dims": [(0, 4, 1), (-6, None, 0)], "eps": 0.5}
    y = warploom.flux_single_block(x, vec, None, *weights, attn_mask=mask, fp8_activations=False, **options)
    assert error(y.double() - x, block_update(x, vec, None, *weights, attn_mask=mask[:, None], **options)) < 0.01


def test_bad_arguments_are_named():
    inputs, weights = random_inputs("cpu", 1, 9), random_block("cpu")
    with pytest.raises(ValueError, match="`quantize_mlp` needs fp8 activations, and an e4m3 `l1w`"):
        warploom.ssb_prepare(*inputs, *weights[:8], quantize_mlp=True)
    with pytest.raises(ValueError, match=r"`modulation_dims` has \[0, 9, -1\]"):
        warploom.flux_single_block(*inputs, *weights, modulation_dims=[(0, None, -1)])
    with pytest.raises(ValueError, match="a bias is None"):
        warploom.flux_single_block(*inputs, *weights[:-1], None)


def test_one_graph_serves_every_length(device):
    weights = random_block(device, stored=FP8)

    def both(*inputs):
        options = {"modulation_dims": [(2, None, 0)], "fp8_activations": True}
        whole = warploom.flux_single_block(*inputs, *weights, **options)
        return whole, in_two_calls(*inputs, *weights, quantize_mlp=True, **options)

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (9, 20):
        with torch.compiler.set_stance("default" if tokens == 9 else "fail_on_recompile"):
            assert torch.equal(*compiled(*random_inputs(device, 1, tokens)))


def test_fakes_agree_with_the_operators(device):
    (x, vec, pe), weights = random_inputs(device, 1, 5), random_block(device, stored=FP8)
    prepare, ops = (x, vec, pe, *weights[:8], 1e-6, True, None), torch.ops.warploom
    for operator, arguments in [
        (ops.ssb_prepare, (*prepare, True)),
        (ops.ssb_finish, (x, x, x[..., :64], None, vec[:, None], *weights[8:], None, None)),
        (ops.flux_single_block, (*prepare, *weights[8:], None, "exact")),
    ]:
        torch.library.opcheck(operator, arguments, test_utils="test_faketensor")


@pytest.mark.parametrize(
    "name", ["attention", "block_sparse_attention", "spike_attention", "int8_temporal", "sol_temporal"]
)
def test_attention_can_give_tokens_first(device, name):
    heads, lists = gaussian(device, 3, 1, 12, 2, 128).unbind(), torch.ones(1, 2, 1, dtype=torch.int32, device=device)
    temporal = warploom.temporal_attention
    policy = temporal.TemporalPolicy(0, 4, 4, 12, 2, 4, (0.0, 1.0))
    operator, *rest = {
        "block_sparse_attention": (warploom.block_sparse_attention, lists[..., None] - 1, lists),
        "int8_temporal": (temporal.int8_attention, policy),
        "sol_temporal": (temporal.sol_attn, policy),
    }.get(name) or [getattr(warploom, name)]
    o, expected = operator(*heads, *rest, tokens_first=True), operator(*(t.transpose(1, 2) for t in heads), *rest)
    assert o.is_contiguous() and torch.equal(o, expected.transpose(1, 2))
    assert (
        operator(
            *(t.to("meta") for t in heads),
            *(t.to("meta") if torch.is_tensor(t) else t for t in rest),
            tokens_first=True,
        ).shape
        == o.shape
    )


def test_the_sampling_loop_reports_each_mode():
    rows = [line.split("|") for line in python("-m", "bench.loop", "--simulate", cwd=ROOT).splitlines() if "×" in line]
    errors = {row[1].strip(): float(row[5]) for row in rows[1:]}
    assert len(errors) == 6 and all(0 < error < 0.2 for error in errors.values())
    assert errors["bf16, dense"] < errors["fp8, dense"] and errors["fp8, spike"] != errors["fp8, spike and cache"]
