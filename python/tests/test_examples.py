"""The kernels of examples/kernels, against plain PyTorch in f64."""

import itertools
import re

import pytest
import torch
import torch.nn.functional as F
from support import ROOT, assert_close, attend, gaussian, needs_gpu, product, python, scores

import warploom

FOLDER = ROOT / "examples" / "kernels"
SCALE = 0.125


@pytest.fixture(params=["sim:sm80", "sim:sm90", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    if request.param == "cuda":
        return "cuda"
    monkeypatch.setenv("WARPLOOM_DEVICE", request.param)
    return "cpu"


def example(name):
    return warploom.compile(FOLDER / f"{name}.tile")


def unwritten(device, *shape, dtype=torch.bfloat16):
    return torch.full(shape, torch.nan, device=device).to(dtype)


def integers(device, values):
    return torch.as_tensor(values, dtype=torch.int32, device=device)


def operands(device, *shape):
    return *(gaussian(device, *shape) for _ in "qkv"), unwritten(device, *shape)


def distances(device, length):
    positions = torch.arange(length, device=device)
    return (positions[:, None] - positions).abs()


def test_alibi(device):
    q, k, v, o = operands(device, 1, 2, 150, 64)
    slopes = torch.tensor([0.5, 0.01], device=device)
    example("alibi").alibi(q, k, v, slopes, o, SCALE)
    assert_close(o, attend(scores(q, k) - slopes.view(2, 1, 1) * distances(device, 150), v))


def test_soft_cap(device):
    q, k, v, o = operands(device, 1, 2, 150, 64)
    example("soft_cap").soft_cap(q, k, v, o, SCALE, cap=1.5)
    assert_close(o, attend(1.5 * torch.tanh(scores(q, k) / 1.5), v))


@pytest.mark.parametrize("radius", [0, 70, 2**31 - 1])
def test_sliding_window(device, radius):
    q, k, v, o = operands(device, 1, 1, 300, 64)
    example("sliding_window").sliding_window(q, k, v, o, SCALE, radius)
    assert_close(o, attend(scores(q, k), v, distances(device, 300) <= radius))


@pytest.mark.parametrize("causal", [False, True])
def test_packed_sequences(device, causal):
    starts = [0, 1, 1, 141, 200]
    q, k, v, o = operands(device, 200, 2, 64)
    example("packed").packed(q, k, v, integers(device, starts), o, longest=140, scale=SCALE, causal=causal)
    for first, end in itertools.pairwise(starts):
        own_q, own_k, own_v, own_o = (tensor[first:end].transpose(0, 1) for tensor in (q, k, v, o))
        visible = torch.ones(end - first, end - first, dtype=torch.bool, device=device)
        assert_close(own_o, attend(scores(own_q, own_k), own_v, visible.tril() if causal else visible))


def test_neighbourhood(device):
    extents, box = (3, 11, 19), (2, 5, 7)
    q, k, v, o = operands(device, 1, *extents, 64)
    example("neighbourhood").neighbourhood(q, k, v, o, *box, SCALE)
    visible = torch.ones(1, 1, device=device)
    for extent, size in zip(extents, box, strict=True):
        along = torch.zeros(extent, extent, device=device)
        for position in range(extent):
            start = min(max(position - size // 2, 0), extent - size)
            along[position, start : start + size] = 1
        visible = torch.kron(visible, along)
    q, k, v, o = (tensor.flatten(1, 3) for tensor in (q, k, v, o))
    assert_close(o, attend(scores(q, k), v, visible.bool()))


@pytest.mark.parametrize("page", [16, 5])
def test_paged_decode(device, page):
    lengths, heads, group, splits = [300, 1, 0, 77], 2, 4, 3
    most = -(-max(lengths) // page)
    pages = torch.randperm(len(lengths) * most, device=device).int().view(-1, most)
    q, o = gaussian(device, len(lengths), heads, group, 64), unwritten(device, len(lengths), heads, group, 64)
    # What no token uses may hold anything.
    k, v = (unwritten(device, pages.numel(), page, heads, 64) for _ in "kv")
    expected = []
    for query, own_pages, length in zip(q, pages, lengths, strict=True):
        keys, values, tokens = (
            gaussian(device, length, heads, 64),
            gaussian(device, length, heads, 64),
            torch.arange(length),
        )
        k[own_pages[tokens // page], tokens % page], v[own_pages[tokens // page], tokens % page] = keys, values
        expected.append(attend(scores(query, keys.transpose(0, 1)), values.transpose(0, 1)))
    parts = unwritten(device, len(lengths), heads, splits, group, 64, dtype=torch.float32)
    log_sums = parts[..., 0].clone()
    decode = example("paged_decode")
    decode.attend_parts(q, k, v, pages, integers(device, lengths), parts, log_sums, SCALE)
    decode.merge_parts(parts, log_sums, o)
    assert_close(o, torch.stack(expected))


def test_swiglu(device):
    x, (gate, up), y = gaussian(device, 130, 200), gaussian(device, 2, 136, 200) / 8, unwritten(device, 130, 136)
    example("swiglu").swiglu(x, gate, up, y)
    assert_close(y, F.silu(product(x, gate)) * product(x, up))


def test_linear_to_mxfp8(device):
    # Sums of small integers are exact, so every bit of the result is settled.
    x, w = (torch.randint(-9, 10, (rows, 72), device=device).bfloat16() for rows in (130, 160))
    x[3] = 0
    codes, scales = unwritten(device, 130, 160, dtype=torch.float8_e4m3fn), torch.ones(130, 5, device=device).byte()
    example("linear_to_mxfp8").linear_to_mxfp8(x, w, codes, scales)
    blocks = product(x, w).view(130, 5, 32)
    exponents = (blocks.abs().amax(-1) / 448).log2().ceil().clamp(min=-127)
    assert scales.equal((exponents + 127).byte())
    assert codes.float().equal((blocks / 2 ** exponents[..., None]).view(130, 160).to(codes.dtype).float())


def test_experts(device):
    starts = [0, 130, 130, 131, 200]
    x, w, y = gaussian(device, 90, 200), gaussian(device, 4, 72, 200), unwritten(device, 200, 72)
    tokens = torch.randint(90, (200,), dtype=torch.int32, device=device)
    example("experts").experts(x, w, tokens, integers(device, starts), y)
    rows = itertools.pairwise(starts)
    assert_close(y, torch.cat([product(x[tokens[first:end]], own) for own, (first, end) in zip(w, rows, strict=True)]))


def test_block_sparse(device):
    kept = torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]], dtype=torch.bool, device=device)
    x, blocks, y = gaussian(device, 70, 256), gaussian(device, 4, 128, 64), unwritten(device, 70, 300)
    dense = blocks.new_zeros(3, 4, 128, 64)
    dense[kept] = blocks
    example("block_sparse").block_sparse(x, blocks, kept.nonzero()[:, 1].int(), integers(device, [0, 3, 3, 4]), y)
    assert_close(y, product(x, dense.transpose(1, 2).reshape(384, 256)[:300]))


def test_wide_softmax(device):
    x, y = 4 * gaussian(device, 3, 100_000, dtype=torch.float32), unwritten(device, 3, 100_000, dtype=torch.float32)
    x[1] += 1e4
    x[2, :90_000] = -torch.inf
    example("wide_softmax").wide_softmax(x, y)
    torch.testing.assert_close(y.double(), x.double().softmax(-1), rtol=1e-5, atol=0)


def test_wild_lists_end_quickly_and_stay_inside_the_output(device):
    wild = integers(device, [-(2**31), 2**31 - 1, -1, 2**30])
    x, w, (q, k, v, _) = gaussian(device, 8, 64), gaussian(device, 4, 128, 64), operands(device, 8, 1, 64)
    room = torch.zeros(24, 384, dtype=torch.bfloat16, device=device)
    example("block_sparse").block_sparse(x, w, wild, wild, room[8:16])
    example("experts").experts(x, w[:3], wild, wild, room[8:12, :128])
    example("packed").packed(q, k, v, wild, room[8:16, None, :64], longest=8, scale=SCALE)
    parts, cache = unwritten(device, 4, 1, 2, 2, 64, dtype=torch.float32), k.view(4, 2, 1, 64)
    log_sums, pages = parts[..., 0].clone(), wild.expand(4, 4)
    example("paged_decode").attend_parts(q.view(4, 1, 2, 64), cache, cache, pages, wild, parts, log_sums, SCALE)
    assert room.isfinite().all() and not (room[:8].any() or room[16:].any() or parts.any())


def test_the_tutorial_shows_these_files_and_its_steps_work(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    files = re.findall(r"as `(\S+)`:\n\n```tile\n((?s:.*?))```", page)
    assert [(FOLDER / name).read_text(encoding="utf-8") == text for name, text in files] == [True, True]
    for name, text in files:
        (tmp_path / name).write_text(text, encoding="utf-8")
    commands = re.findall(r"^warploom (.*)", page, re.MULTILINE)
    timed = [] if torch.cuda.is_available() else [own for own in commands if own.startswith("bench")]
    printed = "".join(python("-m", "warploom", *own.split(), cwd=tmp_path) for own in commands if own not in timed)
    shown = "".join(re.findall(r"```text\n((?s:.*?))```", page)).splitlines()
    assert shown and [line for line in shown if line not in printed] == []
    python("-c", "".join(re.findall(r"```python\n((?s:.*?))```", page)), cwd=tmp_path)
