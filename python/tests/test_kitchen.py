"""Warploom as a backend of the real comfy-kitchen."""

import inspect

import comfy_kitchen as kitchen
import pytest
import torch
from exactness import assert_near, assert_same
from support import gaussian

import warploom
import warploom.comfy

#: comfy-kitchen has these too, but does not look them up in its registry.
UNREGISTERED = {"to_blocked", "from_blocked", "swap_nibbles", "mm_int8", "int8_attention"}
SHARED = [name for name in warploom.OPERATORS if hasattr(kitchen, name) and name not in UNREGISTERED]


@pytest.fixture(autouse=True)
def registered():
    before = kitchen.registry.selection_state()[0]
    warploom.comfy.register()
    yield
    kitchen.set_backend_priority(list(before))


@pytest.fixture
def chosen(monkeypatch):
    """The backend of each call so far."""
    choices, choose = [], kitchen.registry.get_capable_backend

    def noting(*arguments):
        choices.append(choose(*arguments))
        return choices[-1]

    monkeypatch.setattr(kitchen.registry, "get_capable_backend", noting)
    return choices


def arguments(name, device):
    torch.manual_seed(1)
    x, one, heads = gaussian(device, 32, 64), torch.ones((), device=device), gaussian(device, 2, 1, 3, 2, 128)
    table, weight = torch.randn(1, 3, 1, 64, 2, 2, device=device), gaussian(device, 128)
    if "rope" in name:
        return (*(own.clone() for own in heads[: 1 if "1" in name else 2]), table, *([weight] if "rms" in name else []))
    codes = torch.randint(-128, 128, (32, 64), dtype=torch.int8, device=device)
    fp8, fp4, nibbles = x.to(torch.float8_e4m3fn), codes[:, :32].byte(), codes[:, :32].contiguous()
    scales, wide = torch.full((128, 4), 0.5, device=device), gaussian(device, 1, 32)
    e4m3, e8m0 = scales.to(torch.float8_e4m3fn), scales.to(torch.float8_e8m0fnu)
    return {
        "quantize_per_tensor_fp8": (x, one),
        "dequantize_per_tensor_fp8": (fp8, one),
        "stochastic_rounding_fp8": (x, codes.byte()),
        "quantize_nvfp4": (x, one),
        "dequantize_nvfp4": (fp4, one, e4m3),
        "quantize_mxfp8": (x,),
        "dequantize_mxfp8": (fp8, e8m0),
        "quantize_int8_rowwise": (x,),
        "quantize_int8_tensorwise": (x,),
        "dequantize_int8_simple": (codes, one),
        "adaln": (x, x[0], x[1]),
        "rms_adaln": (x, x[0], x[1]),
        "sol_attn": (heads[0], heads[1], heads[1]),
        "scaled_mm_nvfp4": (fp4, fp4, one, one, e4m3, e4m3),
        "scaled_mm_mxfp8": (fp8, fp8, e8m0, e8m0),
        "quantize_svdquant_w4a4": (x, x[0], x.T.contiguous()),
        "scaled_mm_svdquant_w4a4": (nibbles, nibbles, wide, wide, x, x),
        "gemv_awq_w4a16": (x, nibbles, wide, wide),
        "int8_linear": (x, codes, one),
    }[name]


def listed(results):
    return results if isinstance(results, tuple) else (results,)


def test_we_come_first_once_however_often_we_register():
    warploom.comfy.register()
    order = kitchen.registry.selection_state()[0]
    assert order[0] == "warploom" and order.count("warploom") == 1 and "eager" in order
    assert kitchen.list_backends()["warploom"]["capabilities"] == sorted(SHARED)


@pytest.mark.parametrize("name", SHARED)
def test_calls_reach_us(device, chosen, name):
    results = getattr(kitchen, name)(*arguments(name, device))
    assert chosen == ["warploom"]
    for got, want in zip(listed(results), listed(getattr(warploom, name)(*arguments(name, device))), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    "name", sorted({*SHARED, *UNREGISTERED} - {"sol_attn", "int8_attention"} & {*warploom.OPERATORS})
)
def test_signatures_are_the_same(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (warploom, kitchen))
    assert [(own.name, own.default) for own in ours] == [(own.name, own.default) for own in theirs]


@pytest.mark.parametrize("name", ["quantize_nvfp4", "quantize_mxfp8", "quantize_int8_rowwise", "dequantize_nvfp4"])
def test_bytes_are_those_of_its_own_backend(device, name):
    with kitchen.use_backend("eager"):
        wanted = getattr(kitchen, name)(*arguments(name, "cpu"))
    given = (tensor.to(device) for tensor in arguments(name, "cpu"))
    for got, want in zip(listed(getattr(kitchen, name)(*given)), listed(wanted), strict=True):
        assert_same(got, want)


def test_what_we_cannot_run_goes_to_the_next_backend(device, chosen, monkeypatch):
    x = gaussian(device, 2, 3, 8)
    kitchen.apply_rope1(x, torch.randn(1, 3, 4, 2, 2, device=device))
    kitchen.quantize_int8_tensorwise(x, torch.ones(2, 1, 1, device=device))
    heads = gaussian(device, 1, 3, 1, 128)
    reordered = {"q": heads, "k": heads, "v": heads, "key_order_from": 0}
    assert not kitchen.registry.validate_backend_for_call("warploom", "sol_attn", reordered).success
    monkeypatch.delenv("WARPLOOM_DEVICE")
    kitchen.quantize_int8_rowwise(x.cpu())
    assert len(chosen) == 3 and "warploom" not in chosen


@pytest.mark.parametrize("name", SHARED)
def test_switched_off_we_still_serve_direct_calls(device, name):
    kitchen.disable_backend("warploom")
    try:
        assert warploom.is_available(name, device) and listed(getattr(warploom, name)(*arguments(name, device)))
    finally:
        kitchen.enable_backend("warploom")


def test_switched_off_we_get_no_call_but_stay_available_directly(device, chosen):
    given = arguments("adaln", device)
    kitchen.disable_backend("warploom")
    try:
        theirs = kitchen.adaln(*given)
        assert chosen and "warploom" not in chosen
        assert warploom.is_available("adaln", device)
        torch.testing.assert_close(warploom.adaln(*given), theirs, rtol=2**-6, atol=2**-5)
    finally:
        kitchen.enable_backend("warploom")
    kitchen.adaln(*given)
    assert chosen[-1] == "warploom"


def test_asking_about_a_call_does_not_make_it(device):
    q, k, table = arguments("apply_rope_", device)
    before = q.clone()
    assert kitchen.registry.get_capable_backend("apply_rope_", {"xq": q, "xk": k, "freqs_cis": table}) == "warploom"
    assert_same(q, before)


def test_results_have_the_strides_that_it_promises(device, chosen):
    q, k, _ = gaussian(device, 2, 5, 3, 2, 16).permute(2, 0, 3, 1, 4)
    table, one = torch.randn(1, 1, 5, 8, 2, 2, device=device), torch.ones((), device=device)
    for name, given in [("apply_rope", (q, k.contiguous(), table)), ("adaln", (q, one, one))]:
        results = zip(
            listed(getattr(kitchen, name)(*given)), listed(getattr(warploom, name)(*given)), given, strict=False
        )
        for got, want, like in results:
            assert got.stride() == torch.empty_like(like).stride()
            assert_same(got, want)
    assert set(chosen) == {"warploom"}


def test_a_compiled_caller_reaches_us(device, chosen):
    def block(q, k, table, weight):
        return kitchen.rms_rope_(q * 2, k * 2, table, weight)

    given = arguments("rms_rope_", device)
    results = torch.compile(block, fullgraph=True, backend="aot_eager")(*given)
    assert chosen == ["warploom"]
    for got, want in zip(results, block(*given), strict=True):
        assert_same(got, want)


def test_its_quantized_tensors_work_through_us(device, chosen):
    weight = gaussian(device, 48, 64)
    restored = kitchen.tensor.QuantizedTensor.from_float(weight, "TensorCoreNVFP4Layout").dequantize()
    assert_near(restored, weight, 0.3)
    assert chosen == ["warploom"] * 2
