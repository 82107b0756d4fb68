"""Operators and kernels under torch.compile, export and PyTorch's other tracers."""

import pytest
import torch
from support import KERNELS, assert_close, attend, gaussian, product, scores
from torch._dynamo.testing import CompileCounterWithBackend
from torch.fx.experimental.proxy_tensor import make_fx

import warploom

FP8 = torch.float8_e4m3fn


def samples(device):
    x, weight, heads = (
        gaussian(device, 2, 5, 32),
        gaussian(device, 16, 32),
        gaussian(device, 1, 9, 2, 64).transpose(1, 2),
    )
    lists = torch.zeros(1, 2, 1, 1, dtype=torch.int32, device=device)
    wide, policy = (
        gaussian(device, 1, 1, 9, 128),
        (torch.arange(2.0, device=device), [1, 5, 5, 9, 2, 2], [2.0, 0.2, 0.25, 6.0]),
    )
    return {
        "linear": (x, weight),
        "linear_out": (x.new_zeros(2, 5, 16), x, weight),
        "linear swiglu": (x, weight, gaussian(device, 16), "swiglu"),
        "linear f32": (x, weight, None, None, None, None, None, None, torch.float32),
        "linear fp8": (x.to(FP8), weight.to(FP8)),
        "linear fp8 f16": (x.to(FP8), weight.to(FP8), gaussian(device, 16).half()),
        "attention": (heads, heads, heads[..., :32], None, True),
        "attention_with_lse": (heads, heads, heads),
        "attention_with_lse by token": (heads, heads, heads, None, False, None, "int8", True),
        "int8_attention": (heads, heads, heads),
        "temporal_int8_attention": (wide, wide, wide, *policy),
        "temporal_sol_attn": (wide, wide, wide, *policy, 1.3, 256, [0, 0], False, False),
        "modulate_rows": (x[0], weight, weight, lists.new_ones(5)),
        "block_sparse_attention": (heads, heads, heads, lists, lists[..., 0] + 1),
    }


@pytest.mark.parametrize("sample", samples("cpu"))
def test_operators_pass_opcheck(device, sample):
    # The check of a schema compares the inputs, which PyTorch cannot do in fp8.
    only = {"test_utils": "test_faketensor"} if "fp8" in sample else {}
    outcome = torch.library.opcheck(getattr(torch.ops.warploom, sample.split()[0]), samples(device)[sample], **only)
    assert set(outcome.values()) == {"SUCCESS"}


def test_the_two_steps_of_8_bit_attention_pass_opcheck(device):
    heads, ops = [gaussian(device, 1, 2, 9, 64)] * 3, torch.ops.warploom
    # The padding between the parts of the codes holds anything, so they cannot be compared.
    first = torch.library.opcheck(ops.prequantize_int8_attention, heads, test_utils=("test_schema", "test_faketensor"))
    given = (ops.prequantize_int8_attention(*heads), heads[0].dtype, *(list(own.shape) for own in heads))
    second = torch.library.opcheck(ops.int8_attention_from_prequantized, given)
    assert {*first.values(), *second.values()} == {"SUCCESS"}


def test_a_kernel_declares_what_it_writes(device):
    axpy, x = warploom.compile(KERNELS).axpy, gaussian(device, 5, 7)
    graph = make_fx(lambda x, y: axpy(x, y, a=2.0))(x, x.clone()).graph
    (node,) = (node for node in graph.nodes if node.op == "call_function")
    assert [bool(argument.alias_info) for argument in node.target._schema.arguments] == [False, False, True, False]
    assert set(torch.library.opcheck(node.target, (node.args[0], x, x.clone(), 2.0)).values()) == {"SUCCESS"}


def test_one_graph_serves_every_length(device):
    weight, axpy = gaussian(device, 3 * 64, 64) / 8, warploom.compile(KERNELS).axpy

    def block(x, total):
        qkv = warploom.linear(x, weight)
        o = warploom.attention(*qkv.view(1, 1, -1, 3, 64).unbind(3))[0, 0]
        axpy(o, y=total, a=2.0)
        return qkv, o

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(block, fullgraph=True, dynamic=True, backend=counter)
    for length in (77, 130):
        x, total = gaussian(device, length, 64), gaussian(device, length, 64)
        before = total.double()
        qkv, o = compiled(x, total)
        q, k, v = qkv.chunk(3, -1)
        assert_close(qkv, product(x, weight))
        assert_close(o, attend(scores(q, k), v))
        assert_close(total, before + 2 * o.double())
    assert counter.frame_count == 1


def test_linear_fills_a_view_in_a_compiled_graph(device):
    def project(x, weight, both):
        return warploom.linear(x, weight, out=both[:, 16:]) + 1

    compiled, weight = (
        torch.compile(project, fullgraph=True, dynamic=True, backend="aot_eager"),
        gaussian(device, 16, 32),
    )
    x, both = gaussian(device, 5, 32), torch.zeros(5, 32, device=device)
    assert_close(compiled(x, weight, both), product(x, weight) + 1)
    assert_close(both, torch.nn.functional.pad(product(x, weight), (16, 0)))


class Projection(torch.nn.Module):
    def forward(self, x, weight):
        return warploom.linear(x, weight, activation="relu")


TRACERS = {
    "export": lambda module, *inputs: torch.export.export(module, inputs, strict=False).module(),
    "strict export": lambda module, *inputs: torch.export.export(module, inputs, strict=True).module(),
    "make_fx": lambda module, *inputs: make_fx(module)(*inputs),
    "jit": lambda module, *inputs: torch.jit.trace(module, inputs),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
@pytest.mark.parametrize("tracer", TRACERS)
def test_tracers_record_the_operator(tracer):
    if tracer == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("PyTorch 2.14 has dropped it")
    traced = TRACERS[tracer](Projection(), gaussian("cpu", 5, 32), gaussian("cpu", 16, 32))
    x, weight = gaussian("cpu", 5, 32), gaussian("cpu", 16, 32)
    assert_close(traced(x, weight), product(x, weight).relu())


def test_meta_tensors_give_shapes():
    q = gaussian("meta", 1, 2, 9, 64)
    o, lse = warploom.attention(q, q, q, return_lse=True)
    assert (o.shape, o.is_meta, lse.shape, lse.dtype) == (q.shape, True, (1, 2, 9), torch.float32)
