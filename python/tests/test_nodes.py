"""The ComfyUI nodes, through the hooks of a stand-in."""

import copy
import sys

import pytest
import stand_in_comfy as comfy
import torch
from flux_support import FP8, error
from stand_in_comfy import Patcher, patched
from support import gaussian, python, script

import warploom
from warploom.comfy import _flux, _host, _spike, nodes
from warploom.step_cache import step_index, step_mode

SLOT = "optimized_attention_override"


def watched(model):
    """A clone whose attention notes the sigma of each call that reaches it."""
    clone, sigmas = model.clone(), []

    def override(func, *positional, **named):
        sigmas.append(float(named["transformer_options"]["sigmas"]))
        return func(*positional, **named)

    clone.model_options["transformer_options"][SLOT] = override
    return clone, sigmas


def test_two_steps_install_the_nodes(tmp_path):
    assert "has no folder custom_nodes" in python("-m", "warploom.comfy", tmp_path, status=1)
    (tmp_path / "custom_nodes").mkdir()
    python("-m", "warploom.comfy", tmp_path)
    source = """
        from custom_nodes.warploom_nodes import NODE_CLASS_MAPPINGS as nodes
        import comfy_kitchen
        assert all(node.RETURN_TYPES == ("MODEL",) and node.CATEGORY for node in nodes.values())
        print(*nodes, comfy_kitchen.registry.selection_state()[0][0])
    """
    assert "WarploomAttention WarploomFuseFlux WarploomSpike warploom" in script(source, cwd=tmp_path)


@pytest.mark.parametrize("name", ["Attention", "FuseFlux", "Spike"])
def test_a_node_changes_only_its_clone(name):
    model = Patcher()
    clone = patched(model, name)
    assert (model.model_options, model.hooks) == ({"transformer_options": {}}, [])
    assert clone.clone().model_options == clone.model_options != model.model_options


def test_an_older_comfy_kitchen_does_not_stop_the_nodes(monkeypatch, caplog):
    monkeypatch.setattr("comfy_kitchen.constraints.FunctionConstraints", lambda params=None: None)
    assert len(nodes.load()[0]) == 3 and "update that to 0.2.44" in caplog.text


def test_attention_after_spike_is_refused():
    with pytest.raises(ValueError, match="before the spike node"):
        patched(patched(Patcher(), "Spike"), "Attention")


def test_settings_are_checked():
    with pytest.raises(ValueError, match="`start` is 35, but must be from 0.0 to 1.0"):
        patched(Patcher(), "Spike", start=35)
    with pytest.raises(ValueError, match="give all three"):
        patched(Patcher(), "Attention", frames=3)


@pytest.mark.parametrize(("kind", "limit"), [("exact", 0.01), ("8-bit", 0.02), ("Sol", 0.02), ("Draft", 0.02)])
def test_attention_takes_over_from_its_share_of_the_steps(kind, limit, caplog):
    # The picture is one block, so that the sparse kinds keep all of it.
    model, sigmas = watched(Patcher())
    found = patched(model, "Attention", attention=kind, start=0.6).sample(4, 4, 4)
    assert sigmas == [1, 0.75, 0.5] and not caplog.records
    assert 0 < error(found, model.sample(4, 4, 4)) < limit


def test_the_override_honours_the_hosts_conventions():
    options = patched(Patcher(), "Attention", attention="8-bit").model_options["transformer_options"]
    q, (k, v), mask = gaussian("cpu", 2, 5, 4 * 40), gaussian("cpu", 2, 2, 7, 2 * 40), gaussian("cpu", 2, 5, 7)
    named = {"scale": 0.3, "enable_gqa": True, "low_precision_attention": False, "unheard_of": 1}
    for heads_first in (False, True):
        arguments = 4, mask, None, False, heads_first
        found = options[SLOT](None, q, k, v, *arguments, **named)
        assert (
            error(
                found,
                comfy.own_attention(q.double(), k.double(), v.double(), 4, mask.double(), *arguments[2:], **named),
            )
            < 2**-8
        )


def test_draft_gets_the_grid_and_each_video_of_a_batch():
    model = patched(Patcher(), "Attention", attention="Draft", keep=0.5, frames=2, height=8, width=8)
    q, k, v = gaussian("cpu", 3, 2, 131, 64)
    found = model.model_options["transformer_options"][SLOT](None, q, k, v, 1)
    last = (own[1:, :, None] for own in (q, k, v))
    expected = warploom.draft_attention(*last, video_shape=(2, 8, 8), prefix_tokens=3, sparsity_ratio=0.5)
    assert torch.equal(found[1:], expected.flatten(2))


def test_all_that_comes_before_the_video_of_h3_stays_exact(caplog):
    class H3:
        __module__ = "comfy.ldm.minimax.model"
        patch_size = 1, 2, 2

        def __call__(self, heads, _sigma, _concatenated, _text, _control, options, latent_shapes):
            return comfy.optimized_attention(*heads, 1, transformer_options=options)

    model, heads = Patcher(), gaussian("cpu", 3, 1, 70 + 2 * 8 * 12, 128)
    model.network = H3()
    model = patched(model, "Attention", attention="Sol")
    rest, shapes = (None, None, None, None, model.model_options["transformer_options"]), [(1, 24, 2, 16, 24), (1, 32)]
    run = model.wrapped("apply_model", model.network)
    expected = warploom.sol_attn(*heads[..., None, :], 1.0, None, (0, 2), (0, 2), topk_ratio=0.2)
    assert torch.equal(run(heads, *rest, latent_shapes=shapes), expected.flatten(2)) and not caplog.records
    run(heads[:, :, :70], *rest, latent_shapes=shapes)
    assert "fewer tokens than the video" in caplog.text


@pytest.mark.parametrize(
    ("kind", "sizes", "mask", "reason"),
    [
        ("exact", (9, 9, 320), None, "has head size 320"),
        ("Sol", (9, 7, 128), None, "not self-attention"),
        ("Sol", (9, 9, 128), torch.ones(9, 9).bool(), "it has a mask"),
        ("Draft", (9, 9, 128), None, "cannot tell where the video lies"),
    ],
)
def test_a_declined_call_goes_back_unchanged_and_is_reported_once(kind, sizes, mask, reason, caplog):
    override = patched(Patcher(), "Attention", attention=kind).model_options["transformer_options"][SLOT]
    q, k = (gaussian("cpu", 1, tokens, sizes[2]) for tokens in sizes[:2])
    for _ in range(2):
        positional, named = override(lambda *positional, **named: (positional, named), q, k, k, 1, mask=mask, other=3)
        assert positional[0] is q and len(positional) == 4 and named == {"mask": mask, "other": 3}
    assert [reason in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize(("form", "limit"), [("16-bit", 0.015), ("scale on the layer", 0.06), ("scale inside", 0.06)])
def test_fused_blocks_match_the_hosts_and_keep_its_attention(form, limit, caplog):
    model, sigmas = watched(Patcher(stored=None if form == "16-bit" else FP8))
    layers = [own for own in model.network.single_blocks[0].modules() if isinstance(own, comfy.Linear)]
    for layer in layers if form == "scale inside" else []:
        layer.weight, layer.scale_weight = comfy.Quantized(layer.weight, layer.scale_weight), None
    found = patched(model, "FuseFlux").sample(1, 2, 3)
    assert sigmas == [1] and not caplog.records and not any(layer.borrowed for layer in layers)
    assert 0 < error(found, model.sample(1, 2, 3)) < limit


@pytest.mark.parametrize("merged_while_loading", [False, True])
def test_fused_blocks_apply_a_pending_lora_and_run_inside_an_earlier_patch(merged_while_loading, caplog):
    model = Patcher(stored=FP8)
    model.set_model_patch_replace(
        lambda own, extra: {"img": 2 * extra["original_block"](own)["img"]}, "dit", "single_block", 0
    )
    fused, before = patched(model, "FuseFlux"), model.sample(1, 2, 3)
    # The host may run another copy of the model than the node saw.
    fused.network = model.network = copy.deepcopy(model.network)
    layer, lora = model.network.single_blocks[0].linear2, lambda weight: (weight + weight.flip(0)) / 2
    layer.weight_function, layer.weight_lowvram_function = ([], lora) if merged_while_loading else ([lora], None)
    expected = model.sample(1, 2, 3)
    assert 0 < error(fused.sample(1, 2, 3), expected) < 0.06 < 0.3 < error(before, expected) and not caplog.records


@pytest.mark.parametrize("reason", ["`x` is f32", "hooked into", "not GELU", "patches the attention", "CPU; move them"])
def test_a_declined_block_is_the_hosts_own(reason, caplog, monkeypatch):
    model = Patcher(dtype=torch.float32 if "f32" in reason else torch.bfloat16)
    block = model.network.single_blocks[0]
    {
        "hooked into": lambda: block.linear1.register_forward_hook(lambda _, __, y: 2 * y),
        "not GELU": lambda: setattr(block, "mlp_act", torch.nn.SiLU()),
        "patches the attention": lambda: model.model_options["transformer_options"].update(
            patches={"attn1_patch": [1]}
        ),
        "CPU; move them": lambda: monkeypatch.delenv("WARPLOOM_DEVICE") or _host.check_once.cache_clear(),
    }.get(reason, list)()
    assert torch.equal(patched(model, "FuseFlux").sample(2, 2, 3), model.sample(2, 2, 3))
    assert [reason in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize(
    ("steps", "cache", "modes"),
    [(20, True, "DDDDDDDSCSCSCSCSCSDD"), (20, False, "DDDDDDDSSSSSSSSSSSDD"), (8, True, "DDDSCSDD"), (4, True, "DDDD")],
)
def test_the_schedule(steps, cache, modes):
    assert "".join(step_mode(step, steps, cache=cache)[0].upper() for step in range(steps)) == modes


def test_rounding_moves_neither_the_switch_nor_a_step():
    assert [step_mode(step, 100, 0.07) for step in (6, 7)] == ["dense", "spike"]
    assert [step_index(sigma, [1, 0.5, 0.25, 0]) for sigma in (2, 0.6, 0.500001, 0.4, 0)] == [0, 0, 1, 1, 3]


def modes_of(monkeypatch, depth=1, settings=None, **sampling):
    """A letter for each attention in turn. A cached one must equal that of the same call one evaluation earlier."""
    letters, results = [], []
    monkeypatch.setattr(_spike, "spike_attention", lambda q, *_, **__: letters.append("S") or torch.randn_like(q))
    model = Patcher(depth)
    model.model_options["transformer_options"][SLOT] = lambda func, *own, **named: (
        letters.append("D") or func(*own, **named)
    )
    model = patched(model, "Spike", **settings or {})
    inner = model.model_options["transformer_options"][SLOT]
    calls = depth * len(sampling.get("texts", [3])) * sampling.get("tiles", 1)

    def outer(*positional, **named):
        o = inner(*positional, **named)
        if len(letters) == len(results):
            letters.append("C")
            assert torch.equal(o, results[-calls])
        results.append(o.clone())
        return o.mul_(2)

    model.model_options["transformer_options"][SLOT] = outer
    model.sample(height=2, width=4, **sampling)
    assert all(len(set(letters[start : start + calls])) == 1 for start in range(0, len(letters), calls))
    return "".join(letters[::calls])


@pytest.mark.parametrize(
    ("options", "modes"),
    [
        ({"steps": 20}, "DDDDDDDSCSCSCSCSCSDD"),
        ({"steps": 8, "settings": {"cache": False}}, "DDDSSSDD"),
        ({"steps": 8, "depth": 2, "texts": (3, 3, 5), "tiles": 2}, "DDDSCSDD"),
        ({"steps": 8, "at": (0, 1)}, "DDDDDSCSCSCDDDDD"),
        ({"steps": 8, "at": (0, 0.5, -0.5)}, "DDDDDDDDDSCDSCSCSCDDSDDD"),
    ],
)
def test_sigmas_drive_the_modes_of_any_sampler_and_conditioning(monkeypatch, options, modes):
    assert modes_of(monkeypatch, **options) == modes


@pytest.mark.parametrize("order", [("FuseFlux", "Spike"), ("Spike", "FuseFlux")])
def test_fused_blocks_follow_the_schedule_in_either_order(monkeypatch, order):
    calls, finish = [], _flux.ssb_finish
    monkeypatch.setattr(_spike, "spike_attention", lambda q, *_, **__: calls.append("S") or q.contiguous())
    monkeypatch.setattr(_flux, "ssb_finish", lambda *own, **named: calls.append("f") or finish(*own, **named))
    patched(patched(Patcher(), order[0]), order[1]).sample(6, 1, 2)
    assert "".join(calls) == "fffSfff"


def test_the_cache_announces_its_memory_and_yields_where_there_is_none(monkeypatch, caplog):
    caplog.set_level("INFO", "warploom")
    assert modes_of(monkeypatch, steps=8) == "DDDSCSDD"
    monkeypatch.setattr(comfy.memory, "get_free_memory", lambda _: 4096)
    assert modes_of(monkeypatch, steps=8) == "DDDSSSDD"
    assert ["no room" in record.getMessage() for record in caplog.records] == [False, True]


def test_a_cache_that_fills_the_memory_is_not_said_to_lack_room(monkeypatch, caplog):
    cache = warploom.step_cache.StepCache()
    monkeypatch.setattr(_spike, "StepCache", lambda: cache)
    monkeypatch.setattr(comfy.memory, "get_free_memory", lambda _: 0 if cache.nbytes else 1 << 40)
    caplog.set_level("INFO", "warploom")
    assert modes_of(monkeypatch, steps=8) == "DDDSCSDD"
    assert ["no room" in record.getMessage() for record in caplog.records] == [False]


def test_the_cache_holds_one_result_for_each_block_and_none_after_the_run(monkeypatch):
    cache, held = warploom.step_cache.StepCache(), []
    monkeypatch.setattr(_spike, "StepCache", lambda: cache)
    monkeypatch.setattr(_spike, "spike_attention", lambda q, *_, **__: held.append(cache.nbytes) or q.contiguous())
    # The run ends on a spike step, as an interrupted one may.
    monkeypatch.setattr(sys.modules["warploom.step_cache"], "DENSE_AT_THE_END", 0)
    patched(Patcher(3), "Spike", start=0).sample(3, 2, 4)
    assert held == [0, 11 * 256, 2 * 11 * 256] * 2 and cache.nbytes == 0


def test_a_second_run_equals_the_same_run_in_a_fresh_process(tmp_path):
    model = patched(Patcher(), "Spike", keep=0.05, start=0.5)
    model.sample(20, 11, 23, texts=(3, 3))
    source = f"""
        from stand_in_comfy import *
        torch.set_num_threads({torch.get_num_threads()})
        model = patched(Patcher(), "Spike", keep=0.05, start=0.5)
        torch.save(model.sample(8, 30, 34, texts=(4, 4)), {str(tmp_path / "run")!r})
    """
    script(source)
    found = model.sample(8, 30, 34, texts=(4, 4))
    assert (
        torch.equal(found, torch.load(tmp_path / "run")) and 0 < error(found, Patcher().sample(8, 30, 34, (4, 4))) < 0.5
    )
