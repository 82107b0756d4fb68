"""The attention module of MiniMax H3."""

import json
import re
import socket
from functools import partial

import pytest
import torch
from flux_support import FP8, error
from h3_support import CHANNELS, checkpoint, expected, random_inputs
from safetensors.torch import save_file
from support import ROOT, gaussian, needs_gpu, python

import warploom
from warploom.h3 import H3Attention, Projection


@pytest.mark.parametrize(
    ("activations", "least", "most"), [("exact", 0, 0.01), ("int8", 0.01, 0.04), ("nvfp4", 0.05, 0.25)]
)
def test_a_checkpoint_gives_the_module(device, tmp_path, activations, least, most):
    (quantized, plain), inputs = checkpoint(heads=2), random_inputs(11, device)
    file = tmp_path / "modèle.safetensors"
    save_file({f"blocks.1.attn.{key}": own for key, own in quantized.items()} | {"other": torch.ones(1)}, file)
    module = H3Attention.from_safetensors(file, "blocks.1.attn.", device=device, activations=activations)
    assert least < error(module.bfloat16()(*inputs), expected(plain, *inputs)) < most
    with pytest.raises(ValueError, match="has no blocks.0.attn.qkv_proj.weight"):
        H3Attention.from_safetensors(file, "blocks.0.attn.")


def test_other_stored_forms_and_no_table(device):
    (_, plain), (x, _, (shift, scale, _)) = checkpoint(heads=1), random_inputs(9, device)
    smoothing, codes = 1 + gaussian("cpu", CHANNELS) / 8, (plain["out_proj.weight"] * 512).to(FP8)
    stored = plain | {"qkv_proj.weight": plain["qkv_proj.weight"].bfloat16(), "qkv_proj.pre_quant_scale": smoothing}
    stored |= {"out_proj.weight": codes, "out_proj.weight_scale": torch.tensor(1 / 512)}
    plain |= {"qkv_proj.weight": plain["qkv_proj.weight"] * smoothing, "out_proj.weight": codes.double() / 512}
    rows = torch.tensor([2, 2, 2, 2, 0, 1, 0, 1, 1], device=device)
    y = H3Attention.from_state_dict(stored).to(device)(x, modulation=(shift, scale, [(0, 4, 2), (4, 9, rows[4:])]))
    assert error(y, expected(plain, x, modulation=(shift, scale, rows))) < 0.01


def test_stored_settings_govern_the_activations():
    tensors, x = checkpoint(heads=1)[0], gaussian("cpu", 5, 128)

    def layer(activations, **extra):
        return Projection.from_state_dict(
            tensors | {f"out_proj.{key}": own for key, own in extra.items()}, "out_proj", activations
        )

    def note(**settings):
        return torch.tensor(list(json.dumps(settings).encode()), dtype=torch.uint8)

    assert layer("nvfp4", input_scale=torch.tensor(0.25)).operand(x)[2] == 0.25
    assert not layer("nvfp4")(0 * x).any()
    assert layer("auto", comfy_quant=note(format="nvfp4", full_precision_matrix_mult=True)).activations == "exact"
    with pytest.raises(ValueError, match="`out_proj` is in the format 'mxfp8'"):
        layer("auto", comfy_quant=note(format="mxfp8"))
    with pytest.raises(ValueError, match="`out_proj`: NVFP4 weights of this shape need a tensor scale, and 1024 tiled"):
        layer("auto", weight_scale=torch.zeros(80, 8).to(FP8))


def test_a_few_heads_at_a_time_give_the_same_from_smaller_views():
    (tensors, _), inputs, seen = checkpoint(heads=3), random_inputs(11), []

    def attention(q, k, v):
        assert q.untyped_storage().data_ptr() == v.untyped_storage().data_ptr()
        seen.append(q.untyped_storage().nbytes() // (11 * 3 * 256))
        return warploom.attention(q, k, v, tokens_first=True)

    whole, stepped = (
        H3Attention.from_state_dict(tensors, activations="nvfp4", attention=attention, heads_at_once=count)(*inputs)
        for count in (None, 2)
    )
    assert seen == [3, 2, 1] and torch.equal(whole, stepped)


@pytest.mark.parametrize(
    "attention",
    [
        partial(warploom.sol_attn, topk_ratio=0.2),
        partial(warploom.draft_attention, video_shape=(1, 2, 4), prefix_tokens=3),
        partial(warploom.spike_attention, tokens_first=True),
    ],
)
def test_any_attention_fits(attention):
    (tensors, plain), inputs = checkpoint(heads=1), random_inputs(11)
    module = H3Attention.from_state_dict(tensors, activations="exact", attention=attention)
    assert error(module(*inputs), expected(plain, *inputs)) < 0.03


def test_one_graph_serves_every_length(device):
    module = H3Attention.from_state_dict(checkpoint(heads=1)[0]).to(device)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens in (9, 20):
        inputs = random_inputs(tokens, device)
        with torch.compiler.set_stance("default" if tokens == 9 else "fail_on_recompile"):
            assert torch.equal(compiled(*inputs), module(*inputs))


def test_inputs_that_do_not_fit_are_named():
    module, (x, table, (shift, scale, _)) = H3Attention.from_state_dict(checkpoint(heads=1)[0]), random_inputs(5)
    for arguments, message in [
        ((x.float(),), "must be 16-bit"),
        ((x, table[:, 1:]), "`rope_freqs` has shape"),
        ((x, None, (shift, scale, [(0, 5, 3)])), "names row 3, but `shift` has 3"),
        ((x, None, (shift[1:], scale, [])), "`shift` has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            module(*arguments)


def torchrun(processes, *command, **options):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        place = "--master-addr=127.0.0.1", f"--master-port={spare.getsockname()[1]}"
    launcher = "-m", "torch.distributed.run", f"--nproc-per-node={processes}", *place
    return python(*launcher, *command, GLOO_SOCKET_IFNAME="lo", **options)


@pytest.mark.parametrize("counts", [(6, 5), (4, 0, 5, 2)])
def test_parallel_forms_equal_one_process(counts):
    assert torchrun(len(counts), "h3_support.py", *counts).count("passed") == len(counts)


def test_the_guide_runs(tmp_path):
    guide = (ROOT / "docs" / "blocks.md").read_text(encoding="utf-8")
    *examples, split = re.findall(r"```python\n((?s:.*?))```", guide)
    (tmp_path / "guide.py").write_text("\n".join(examples), encoding="utf-8")
    (tmp_path / "split.py").write_text(split, encoding="utf-8")
    python("guide.py", cwd=tmp_path)
    printed = torchrun(2, "split.py", cwd=tmp_path)
    assert "[10, 64]" in printed and "[11, 64]" in printed


@needs_gpu
def test_a_few_heads_at_a_time_take_less_memory():
    (tensors, _), inputs, peaks = checkpoint(heads=16), random_inputs(8192, "cuda"), []
    for count in (None, 2):
        module = H3Attention.from_state_dict(tensors, heads_at_once=count).cuda()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        module(*inputs)
        peaks.append(torch.cuda.max_memory_allocated() - before)
    assert peaks[1] < 0.5 * peaks[0]
