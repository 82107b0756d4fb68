"""All sixteen forms of RoPE against a reference in f64."""

import itertools

import pytest
import torch
from exactness import UNIT, assert_near, assert_same
from support import gaussian

import warploom

FORMS = [
    "".join(parts) for parts in itertools.product(["apply_rope", "rms_rope"], ["", "_split_half"], ["", "1"], ["", "_"])
]


def turned(x, table, split_half, weight=None, epsilon=1e-6):
    dtype, x, pairs = x.dtype, x.double(), table.shape[3]
    if weight is not None:
        x = (x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight).to(dtype).double()
    first, second = (slice(pairs), slice(pairs, 2 * pairs)) if split_half else (slice(0, None, 2), slice(1, None, 2))
    y, vectors = x.clone(), torch.stack([x[..., first], x[..., second]], -1)
    y[..., first], y[..., second] = (table.double() * vectors[..., None, :]).sum(-1).unbind(-1)
    return y


def arguments(name, q, k, table, weights):
    if "1" in name:
        return (q, table, *weights[: name.startswith("rms")])
    return (q, k, table, *weights[: 2 * name.startswith("rms")])


def check(name, q, k, table, weights, **options):
    is_normed = name.startswith("rms")
    inputs = [q] if "1" in name else [q, k]
    wanted = [
        turned(x, table, "split" in name, w if is_normed else None) for x, w in zip(inputs, weights, strict=False)
    ]
    results = getattr(warploom, name)(*arguments(name, q, k, table, weights), **options)
    for got, want, x in zip([results] if "1" in name else results, wanted, inputs, strict=True):
        assert got.dtype == x.dtype and (got is x) == name.endswith("_")
        assert_near(got, want, (4 if is_normed else 2) * UNIT[x.dtype])


def table_of(device, *shape, dtype=torch.float32):
    return gaussian(device, *shape, 2, 2, dtype=dtype)


def weights_of(device, size, dtype=torch.bfloat16):
    return list(gaussian(device, 2, size, dtype=dtype) / 4 + 1)


@pytest.mark.parametrize("name", FORMS)
def test_every_form(device, name):
    q, k = gaussian(device, 2, 5, 3, 32).transpose(1, 2), gaussian(device, 2, 1, 5, 32)
    check(name, q, k, table_of(device, 2, 1, 5, 16), weights_of(device, 32))


@pytest.mark.parametrize("name", ["apply_rope_", "rms_rope", "rms_rope_split_half_"])
@pytest.mark.parametrize(("size", "leading"), [(32, (1, 3, 1)), (160, (1, 3, 1)), (8, (1, 3, 5))])
def test_like_tensors_keep_their_own_strides_and_weights(device, name, size, leading):
    q, k = gaussian(device, 1, 3, 5, size), gaussian(device, 1, 5, 3, size).transpose(1, 2)
    q_scale, k_scale = weights_of(device, size)
    check(name, q, k, table_of(device, *leading, size // 2), [q_scale, k_scale.float()])


@pytest.mark.parametrize("name", ["rms_rope1_", "rms_rope_split_half1_"])
@pytest.mark.parametrize(
    ("shape", "leading", "dtypes"),
    [
        ((1, 17, 9, 128), (1, 17, 1), (torch.bfloat16, torch.bfloat16, torch.float32)),
        ((1, 4096, 9, 2), (1, 4096, 1), (torch.float16, torch.float32, torch.float32)),
        ((2, 3, 2, 6), (2, 3, 2), (torch.float16, torch.float16, torch.float16)),
        ((1, 2, 3, 300), (1, 1, 3), (torch.float32, torch.float32, torch.bfloat16)),
        ((3, 2, 2, 64), (1, 1, 1), (torch.float16, torch.float64, torch.float64)),
        ((1, 0, 2, 8), (1, 1, 2), (torch.bfloat16, torch.float32, torch.float32)),
    ],
)
def test_shapes_and_types(device, name, shape, leading, dtypes):
    x, table = gaussian(device, *shape, dtype=dtypes[0]), table_of(device, *leading, shape[3] // 2, dtype=dtypes[1])
    check(name, x, None, table, weights_of(device, shape[3], dtypes[2]))


@pytest.mark.parametrize(("size", "rot_dim"), [(128, 96), (128, 2), (320, 144), (30, 20)])
def test_packed_projections_keep_their_values(device, size, rot_dim):
    packed = gaussian(device, 1, 5, 3, 2, size)
    (q, k, v), before = packed.unbind(2), packed[:, :, 2].clone()
    table, weights = table_of(device, 1, 5, 1, rot_dim // 2), weights_of(device, size)
    check("rms_rope_split_half", q, k, table, weights, rot_dim=rot_dim)
    check("rms_rope_split_half_", q, k, table, weights, rot_dim=rot_dim)
    assert_same(v, before)


@pytest.mark.parametrize("name", ["rms_rope", "rms_rope_split_half_"])
def test_any_strides(device, name):
    q, k = gaussian(device, 1, 2, 3, 33)[..., 1::2], gaussian(device, 1, 16, 3, 2).transpose(1, 3)
    check(name, q, k, table_of(device, 1, 1, 3, 8).mT, [weight[::2] for weight in weights_of(device, 32)])


def test_only_neighbours_take_a_table_that_is_too_long(device):
    x, table = gaussian(device, 1, 2, 3, 8), table_of(device, 1, 1, 5, 4)
    assert_same(warploom.apply_rope1(x, table), warploom.apply_rope1(x, table[:, :, :3]))
    for call in (lambda: warploom.apply_rope_split_half1(x, table), lambda: warploom.apply_rope1(x[:, :, :1], table)):
        with pytest.raises(ValueError, match="`freqs_cis` has shape .* must broadcast"):
            call()


def test_zero_rows_stay_zero_and_a_nan_spoils_only_its_own(device):
    x, table, (weight, _) = gaussian(device, 1, 1, 3, 8), table_of(device, 1, 1, 3, 4), weights_of(device, 8)
    x[0, 0, 0], x[0, 0, 1, 2] = 0, torch.nan
    zeros, spoilt, other = warploom.rms_rope1(x, table, weight)[0, 0]
    assert not zeros.any() and spoilt.isnan().all() and other.isfinite().all()
    assert warploom.apply_rope1(x, table).isnan().nonzero()[:, 2:].tolist() == [[1, 2], [1, 3]]


def test_a_refused_call_writes_nothing(device):
    q, k, table = gaussian(device, 1, 2, 3, 8), gaussian(device, 1, 2, 3, 8), table_of(device, 1, 1, 3, 4)
    weight, before = weights_of(device, 8)[0], q.clone()
    mistakes = {
        "`q` is written, but may share memory with `k`": (q, q[:, 1:], table, weight),
        "`k` is written, but its strides": (q, k[:, :1].expand_as(k), table, weight),
        "`q` is written, but may share memory with `k_scale`": (q, k, table, weight, q[0, 0, 0]),
        "`k` is written, but may share memory with `freqs_cis`": (q, k, k.view(1, 1, 3, 4, 2, 2), weight),
        "`freqs_cis` .* those of `k`": (q, k[:, :, :2], table, weight),
        "`q_scale` has shape": (q, k, table, weight[:4]),
        "`rot_dim` is 3": (q, k, table, weight, None, 1e-6, 3),
        "`rot_dim` is -2": (q, k, table, weight, None, 1e-6, -2),
        r"`freqs_cis` .* then \[2, 2, 2\]": (q, k, table, weight, None, 1e-6, 4),
    }
    for message, given in mistakes.items():
        with pytest.raises(ValueError, match=message):
            warploom.rms_rope_split_half_(*given)
    with torch.no_grad(), pytest.raises(RuntimeError, match="`q_scale` requires grad"):
        warploom.rms_rope_(q, k, table, weight.clone().requires_grad_())
    assert_same(q, before)


def test_tuning_turns_in_place_exactly_once(device, tmp_path):
    packed, table = gaussian(device, 1, 5, 3, 2, 16), table_of(device, 1, 5, 1, 8)
    (q, k, _), wanted = packed.unbind(2), packed.clone()
    warploom.apply_rope_(*wanted.unbind(2)[:2], table)
    reports = warploom.tune(lambda: warploom.apply_rope_(q, k, table), results=tmp_path / "results.ron")
    assert reports and all(report["tried"] and not report["rejected"] for report in reports)
    assert_same(packed, wanted)


@pytest.mark.parametrize("name", FORMS)
def test_schemas_say_what_is_written(device, name):
    q, k = gaussian(device, 2, 1, 2, 3, 8)
    given = arguments(name, q.clone(), k.clone(), table_of(device, 1, 1, 3, 4), weights_of(device, 8))
    torch.library.opcheck(getattr(torch.ops.warploom, name), given, test_utils=["test_schema", "test_faketensor"])


def test_in_place_on_packed_views_compiles_whole(device):
    def project(packed, table, weight):
        packed = packed * 2
        q, k, _ = packed.view(1, -1, 3, 2, 16).unbind(2)
        warploom.rms_rope_split_half_(q, k, table, weight, rot_dim=8)
        return packed

    compiled = torch.compile(project, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (7, 13):
        given = gaussian(device, tokens, 96), table_of(device, 1, tokens, 1, 4), weights_of(device, 16)[0]
        assert_same(compiled(*given), project(*given))
