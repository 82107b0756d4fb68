"""Inputs that trip kernels up, for the operators that choose their own blocks and so take several launches."""

import pytest
import torch
from support import gaussian, needs_gpu
from torch.utils._python_dispatch import TorchDispatchMode

import warploom

TOKENS = 130


def by_head(function, **options):
    return lambda *operands: function(*(own.transpose(1, 2) for own in operands), **options)


#: Each takes q, k and v as [1, TOKENS, 1, 128].
OPERATORS = {
    "sol_attn": warploom.sol_attn,
    "sol_attn top-k": lambda *operands: warploom.sol_attn(*operands, topk_ratio=0.3),
    "sol_attn_rows": warploom.sol_attn_rows,
    "spike_attention": by_head(warploom.spike_attention),
    "spike_attention int8": by_head(warploom.spike_attention, precision="int8"),
    "draft_attention": lambda *operands: warploom.draft_attention(
        *operands, video_shape=(2, 5, 13), sparsity_ratio=0.0
    ),
}
each_operator = pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)


def operands(device, dtype=torch.float16):
    return gaussian(device, 3, 1, TOKENS, 1, 128, dtype=dtype)


@each_operator
def test_offsets_pass_two_to_the_31(device, operator):
    near = operands(device)
    # Only the pages that are written take up memory.
    far = torch.empty_strided(near.shape, (128, 0, 1 << 24, 0, 1), dtype=near.dtype, device=device).copy_(near)
    assert operator(*far).equal(operator(*near))


@each_operator
@pytest.mark.parametrize(
    ("dtype", "query", "key", "value"),
    [(torch.float16, 200, 200, 60000), (torch.bfloat16, None, None, 1e6), (torch.float16, None, 0, 0)],
)
def test_equal_values_come_back_however_large_or_small(device, operator, dtype, query, key, value):
    fills = (query, key, value)
    q, k, v = (x if fill is None else x.fill_(fill) for x, fill in zip(operands(device, dtype), fills, strict=True))
    result = operator(q, k, v)
    torch.testing.assert_close(result, torch.full_like(result, value), rtol=2**-6, atol=0)


def draft_of_any_length(q, k, v):
    return warploom.draft_attention(q, k, v, video_shape=(q.shape[1] // 1024, 32, 32), sparsity_ratio=0.8)


def int8_on_every_fourth_block(q, k, v):
    blocks = q.shape[1] // 64
    lists = torch.arange(0, blocks, 4, dtype=torch.int32, device=q.device).expand(1, q.shape[2], blocks, -1)
    counts = torch.full(lists.shape[:3], blocks // 4, dtype=torch.int32, device=q.device)
    return warploom.block_sparse_attention(q, k, v, lists, counts, precision="int8", tokens_first=True)


LONG = OPERATORS | {"draft_attention": draft_of_any_length, "block_sparse_attention int8": int8_on_every_fourth_block}


@needs_gpu
@pytest.mark.parametrize("operator", LONG.values(), ids=LONG)
@pytest.mark.parametrize("tokens", [4096, 8192, 32768])
def test_long_runs_of_large_values_stay_finite_and_within_their_scratch(operator, tokens):
    q, k, v = gaussian("cuda", 3, 1, tokens, 4, 128, dtype=torch.float16)
    reported = warploom.scratch_bytes(operator, q, k, v.fill_(60000))
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = operator(q, k, v)
    taken = torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
    # The lists of blocks above take the last 16 KiB.
    assert taken <= reported + result.nbytes + (16 << 10)
    torch.testing.assert_close(result, torch.full_like(result, 60000), rtol=2**-6, atol=0)


@each_operator
def test_opcheck_passes(device, operator):
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            calls.append((function, arguments, options))
            return function(*arguments, **(options or {}))

    with Recorder():
        operator(*operands(device))
    (call,) = (call for call in calls if call[0].namespace == "warploom")
    assert set(torch.library.opcheck(*call).values()) == {"SUCCESS"}
