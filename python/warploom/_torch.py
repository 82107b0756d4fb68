"""`torch.ops.warploom`, through which calls go when PyTorch traces them. Eager calls skip the dispatcher."""

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling

from . import _native

_native.attach_torch(torch)
LIBRARY = torch.library.Library("warploom", "DEF")
SCHEMA_TYPES = {"read": "Tensor?", "written": "Tensor(a{}!)?", "bool": "bool?", "int": "SymInt?", "float": "float?"}

#: A graph can hold no object of ours, so it names a kernel by its key here.
kernels: weakref.WeakValueDictionary[str, _native.Kernel] = weakref.WeakValueDictionary()
serial_numbers = itertools.count()


def is_traced() -> bool:
    """Whether something records or intercepts PyTorch's operators, and so must see ours."""
    return is_dynamo_compiling() or _len_torch_dispatch_stack() > 0 or _is_tracing()


def current_gpu() -> int:
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def float_tensor(values: Sequence[float], like: Tensor) -> Tensor:
    """The values as float32 on the device of `like`, with no wait for the device."""
    # A graph cannot hold a copy from memory that is about to be freed.
    if values and (is_traced() or like.is_cuda and torch.cuda.is_current_stream_capturing()):
        return torch.stack([like.new_full((), value, dtype=torch.float32) for value in values])
    return torch.tensor(values, dtype=torch.float32, device="cpu").to(like.device, non_blocking=True)


def run_operator(name: str, *arguments: object) -> Any:
    if not is_traced():
        try:
            return getattr(_native, name)(*arguments)
        except _native.NeedsDispatcher:
            pass
    return getattr(torch.ops.warploom, name)(*arguments)


def define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    """`real` and `fake` take every argument of the schema, in order."""
    LIBRARY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    parameters = getattr(torch.ops.warploom, name).default._schema.arguments

    def complete(arguments: tuple[Any, ...]) -> list[Any]:
        # The dispatcher leaves out the last arguments if they equal their defaults.
        return [*arguments, *(parameter.default_value for parameter in parameters[len(arguments) :])]

    def checked_fake(*arguments: Any) -> Any:
        tensors = {
            own.name: given for own, given in zip(parameters, arguments, strict=False) if isinstance(given, Tensor)
        }
        for own, tensor in tensors.items():
            _native.refuse_gradient(own, tensor)
        # One meta tensor leads here, and real ones beside it would get a result that nothing wrote.
        if len({tensor.device for tensor in tensors.values()}) > 1:
            places = ", ".join(f"`{own}` is on {tensor.device}" for own, tensor in tensors.items())
            raise ValueError(f"{places}; move them to one device")
        return fake(*complete(arguments))

    LIBRARY.impl(name, lambda *arguments: real(*complete(arguments)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"warploom::{name}", checked_fake, lib=LIBRARY)


def fake_linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None, *rest: Any) -> Tensor:
    gate, residual, _, _, out_dtype = rest
    typed = [x] if x.element_size() == 2 else [addend for addend in (residual, gate, bias) if addend is not None]
    columns = weight.shape[0] // (2 if activation == "swiglu" else 1)
    return x.new_empty((*x.shape[:-1], columns), dtype=out_dtype or (typed[0].dtype if typed else torch.bfloat16))


def fake_attention(q: Tensor, k: Tensor, v: Tensor, *_: object) -> Tensor:
    return q.new_empty((*q.shape[:-1], v.shape[-1]))


def fake_dense_attention(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> Tensor:
    tokens_first = rest[-1]
    return fake_attention(q.transpose(1, 2) if tokens_first else q, k, v)


def fake_attention_with_lse(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> tuple[Tensor, Tensor]:
    return fake_dense_attention(q, k, v, *rest), q.new_empty(q.shape[:-1], dtype=torch.float32)


def fake_codes(q: Tensor, *_: object) -> Tensor:
    # Only the operator knows how it lays them out.
    return q.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.uint8)


def fake_from_codes(codes: Tensor, dtype: torch.dtype, q: list[int], k: list[int], v: list[int], _: object) -> Tensor:
    return codes.new_empty((*q[:-1], v[-1]), dtype=dtype)


def fake_route(q: Tensor, k: Tensor, token_axis: int) -> list[Tensor]:
    lists = (q.shape[0], q.shape[3 - token_axis], (q.shape[token_axis] + 63) // 64)
    return [q.new_empty(shape, dtype=torch.int32) for shape in [(*lists, (k.shape[token_axis] + 63) // 64), lists]]


def fake_routed(token_axis: int, q: Tensor, k: Tensor, *rest: object) -> list[Tensor]:
    return_route = rest[-1]
    return [q.new_empty(q.shape), *(fake_route(q, k, token_axis) if return_route else [])]


def fake_spike(q: Tensor, k: Tensor, *rest: object) -> list[Tensor]:
    (o, *route), return_stats = fake_routed(2, q, k, *rest), rest[-2]
    return [o, *([q.new_empty(2, dtype=torch.float32)] if return_stats else []), *route]


HEADS = "Tensor q, Tensor k, Tensor v"
SOFTMAX = 'float? scale=None, str precision="exact"'
ATTENTION = f"({HEADS}, Tensor? attn_mask=None, bool is_causal=False, {SOFTMAX}, bool tokens_first=False)"
define(
    "linear",
    "(Tensor x, Tensor weight, Tensor? bias=None, str? activation=None, Tensor? gate=None, Tensor? residual=None,"
    " Tensor? x_scale=None, Tensor? weight_scale=None, ScalarType? out_dtype=None) -> Tensor",
    _native.linear,
    fake_linear,
)
define("attention", f"{ATTENTION} -> Tensor", _native.attention, fake_dense_attention)
define("attention_with_lse", f"{ATTENTION} -> (Tensor, Tensor)", _native.attention_with_lse, fake_attention_with_lse)
define(
    "block_sparse_attention",
    f"({HEADS}, Tensor block_indices, Tensor block_counts, int[2] block_size=[64, 64], {SOFTMAX}) -> Tensor",
    _native.block_sparse_attention,
    fake_attention,
)
define(
    "int8_attention",
    f"({HEADS}, Tensor? attn_mask=None, float? scale=None) -> Tensor",
    _native.int8_attention,
    fake_attention,
)
define(
    "prequantize_int8_attention",
    f"({HEADS}, float? scale=None) -> Tensor",
    _native.prequantize_int8_attention,
    fake_codes,
)
define(
    "int8_attention_from_prequantized",
    "(Tensor codes, ScalarType dtype, SymInt[4] q_shape, SymInt[4] k_shape, SymInt[4] v_shape, Tensor? attn_mask=None)"
    " -> Tensor",
    _native.int8_attention_from_prequantized,
    fake_from_codes,
)
POLICY = "Tensor frame_times, SymInt[6] bounds, float[] penalty"
define(
    "temporal_int8_attention",
    f"({HEADS}, {POLICY}, float? scale=None) -> Tensor",
    _native.temporal_int8_attention,
    fake_attention,
)


def fake_draft_attention(q: Tensor, k: Tensor, v: Tensor, video_shape: list[int], *options: Any) -> list[Tensor]:
    (frames, height, width), block_size, return_route = video_shape, options[2], options[-1]
    blocks = frames * ((height * width + block_size - 1) // block_size)
    pairs = (1, q.shape[2], blocks, blocks)
    route = [(pairs, torch.int32), (pairs[:3], torch.int32), (pairs, torch.uint8)] if return_route else []
    return [q.new_empty(q.shape), *(q.new_empty(shape, dtype=dtype) for shape, dtype in route)]


define(
    "draft_attention",
    f"({HEADS}, SymInt[3] video_shape, SymInt prefix_tokens, float sparsity_ratio, int query_block_size,"
    " float nvfp4_ratio, float int8_ratio, float mxfp8_ratio, float fp16_ratio, str prefix_kv_precision,"
    " str prefix_query_precision, str draftmap_proxy, bool diag_jensen, float maxpool_weight, bool enable_anchors,"
    " bool smooth_k, float[] nvfp4_scales, bool return_route) -> Tensor[]",
    _native.draft_attention,
    fake_draft_attention,
)
SINKS = "int[] sink_blocks, int[] sink_q"
ROUTED = "bool return_route) -> Tensor[]"
define(
    "sol_attn",
    f"({HEADS}, float tau, float? scale, {SINKS}, Tensor? key_bias, float topk_ratio, bool tail, Tensor? block_len,"
    f" Tensor? coarse_gate, int token_aug, SymInt q_offset, {ROUTED}",
    _native.sol_attn,
    functools.partial(fake_routed, 1),
)
define(
    "sol_attn_rows",
    f"({HEADS}, float? scale, float tau, str thresh_type, bool int8_qk, bool int8_pv, {SINKS}, SymInt sink_tokens,"
    f" SymInt? sink_start, int kv_splits, {ROUTED}",
    _native.sol_attn_rows,
    functools.partial(fake_routed, 1),
)
define(
    "temporal_sol_attn",
    f"({HEADS}, {POLICY}, float tau, int token_aug, int[] sink_q, {ROUTED}",
    _native.temporal_sol_attn,
    functools.partial(fake_routed, 2),
)
define(
    "spike_attention",
    f"({HEADS}, float tau, float event_cap_pct, SymInt sink_tokens, str precision, float? scale, bool return_stats,"
    f" {ROUTED}",
    _native.spike_attention,
    fake_spike,
)


@functools.cache
def launch_operator(kinds: tuple[str, ...]) -> Any:
    """The operator that launches any kernel whose parameters are of these kinds."""
    name = "launch_" + "".join(kind[0] for kind in kinds)
    parameters = [f"{SCHEMA_TYPES[kind].format(index)} argument{index}" for index, kind in enumerate(kinds)]
    schema = f"({', '.join(['str kernel', *parameters])}) -> ()"
    define(name, schema, lambda key, *arguments: kernels[key].launch(arguments, {}), lambda *_: None)
    return getattr(torch.ops.warploom, name).default


def kernel_operator(kernel: _native.Kernel) -> Callable[..., None]:
    """Launches the kernel through the dispatcher."""
    key, names = f"{kernel.name} {next(serial_numbers)}", [name for name, _ in kernel.parameters]
    kernels[key], operator = kernel, launch_operator(tuple(kind for _, kind in kernel.parameters))

    def launch(*positional: object, **named: object) -> None:
        rest = [named.pop(name, None) for name in names[len(positional) :]]
        if named:
            raise TypeError(f"unknown or repeated arguments {list(named)}; the parameters are {names}")
        operator(key, *positional, *rest)

    return launch
