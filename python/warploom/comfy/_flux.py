"""The node that fuses the single-stream blocks of FLUX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._availability import multiplies
from .._flux import ssb_finish, ssb_prepare
from ._host import REFUSALS, Declined, host, patched_clone, reporter, require
from ._node import Node, choice
from ._weights import check_layer, fetched, norm_epsilon, norm_weight, unpacked

Arguments = dict[str, Any]
#: Newer hosts run these inside the block.
INNER_PATCHES = ("attn1_patch", "attn1_output_patch")


def check_block(block: Any, options: dict[str, Any]) -> None:
    if type(block) is not host("ldm.flux.layers").SingleStreamBlock:
        raise Declined(f"its block is a {type(block).__name__}")
    if block.modulation is None:
        raise Declined("its block has no modulation of its own")
    if getattr(block.mlp_act, "approximate", None) != "tanh":
        raise Declined("its block's activation is not GELU")
    if any(part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part) for part in block.modules()):
        raise Declined("something has hooked into its block")
    if any(options.get("patches", {}).get(name) for name in INNER_PATCHES) or "chunked_attention_override" in options:
        raise Declined("another node patches the attention inside its block")
    for layer in (block.modulation.lin, block.linear1, block.linear2):
        check_layer(layer)


def run_block(block: Any, arguments: Arguments, may_quantize: bool) -> Tensor:
    x, vec, options = arguments["img"], arguments["vec"], arguments.get("transformer_options") or {}
    check_block(block, options)
    require("flux_single_block", x, vec, block.linear1.weight)
    layers, norms = (block.linear1, block.linear2), (block.norm.query_norm, block.norm.key_norm)
    is_fp8 = (
        may_quantize
        and multiplies("e4m3", x.device)
        and not any(getattr(own, "_full_precision_mm", 0) for own in layers)
    )
    stay_fp8 = all(
        unpacked(own, own.weight)[0].dtype == torch.float8_e4m3fn and not own.weight_function for own in layers
    )
    shared: dict[str, Any] = {"modulation_dims": arguments.get("modulation_dims"), "fp8_activations": is_fp8}

    with fetched(block.modulation.lin, x, to_keep=True) as modulation:
        norm_weights = norm_weight(norms[0], x), norm_weight(norms[1], x)
    with fetched(block.linear1, x) as linear1:
        inputs = x, vec, arguments["pe"], *modulation, *linear1, *norm_weights
        q, k, v, mlp, gate = ssb_prepare(
            *inputs, eps=norm_epsilon(norms[0]), quantize_mlp=is_fp8 and stay_fp8, **shared
        )
    del modulation, linear1, inputs
    mask = arguments.get("attn_mask", arguments.get("attention_mask"))
    attend = host("ldm.modules.attention").optimized_attention
    attn = attend(q, k, v, q.shape[1], mask=mask, skip_reshape=True, transformer_options=options)
    del q, k, v
    with fetched(block.linear2, x) as linear2:
        return ssb_finish(x, attn, mlp, gate, *linear2, **shared)


def block_patch(
    run: Callable[[Arguments], Tensor], earlier: Callable[..., Arguments] | None, report: Callable[[object], None]
) -> Callable[[Arguments, Arguments], Arguments]:
    """An earlier patch of the block stays in charge, and finds the fused block in place of the original."""

    def patch(arguments: Arguments, extra: Arguments) -> Arguments:
        def fused(arguments: Arguments) -> Any:
            try:
                return {"img": run(arguments)}
            except REFUSALS as reason:
                report(reason)
            return extra["original_block"](arguments)

        results: Arguments = earlier(arguments, {**extra, "original_block": fused}) if earlier else fused(arguments)
        return results

    return patch


class WarploomFuseFlux(Node):
    TITLE = "Warploom fuse FLUX blocks"
    DESCRIPTION = "Runs each single-stream block in a few fused kernels, round whichever attention the model has."
    SETTINGS = {
        "activations": choice(["auto", "16-bit"], "With fp8 weights, auto multiplies in fp8 where the GPU can."),
    }

    def patch(self, model: Any, activations: str = "auto") -> tuple[Any]:
        self.check(activations=activations)
        clone, report = patched_clone(model), reporter(self.TITLE)
        blocks = getattr(clone.get_model_object("diffusion_model"), "single_blocks", [])
        if not blocks:
            report("the model has no single-stream blocks")
        earlier = clone.model_options["transformer_options"].get("patches_replace", {}).get("dit", {})
        for index in range(len(blocks)):

            def run(arguments: Arguments, index: int = index) -> Tensor:
                return run_block(blocks[index], arguments, may_quantize=activations == "auto")

            patch = block_patch(run, earlier.get(("single_block", index)), report)
            clone.set_model_patch_replace(patch, "dit", "single_block", index)
        return (clone,)
