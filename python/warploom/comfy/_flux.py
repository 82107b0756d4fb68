"""The node that fuses the single-stream blocks of FLUX."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._availability import multiplies
from .._flux import ssb_finish, ssb_prepare
from ._host import (
    REFUSALS,
    Arguments,
    BlockPatch,
    Declined,
    host,
    model_call,
    patch_single_blocks,
    patched_clone,
    reporter,
    require,
)
from ._node import Node, choice
from ._weights import check_layer, fetched, fp8_type, norm_epsilon, norm_weight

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


def run_block(index: int, arguments: Arguments, may_quantize: bool) -> Tensor:
    x, vec, options = arguments["img"], arguments["vec"], arguments.get("transformer_options") or {}
    if (network := model_call(options).network) is None:
        raise Declined("the model does not pass its options on to its blocks")
    block = network.single_blocks[index]
    check_block(block, options)
    require("flux_single_block", x, vec, block.linear1.weight)
    layers, norms = (block.linear1, block.linear2), (block.norm.query_norm, block.norm.key_norm)
    is_fp8 = (
        may_quantize
        and multiplies("e4m3", x.device)
        and not any(getattr(own, "_full_precision_mm", 0) for own in layers)
    )
    stay_fp8 = all(fp8_type(own) == torch.float8_e4m3fn for own in layers)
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
    preferred = {"preferred_attention": block.comfy_attention} if hasattr(block, "comfy_attention") else {}
    attn = attend(q, k, v, q.shape[1], mask=mask, skip_reshape=True, transformer_options=options, **preferred)
    del q, k, v
    with fetched(block.linear2, x) as linear2:
        return ssb_finish(x, attn, mlp, gate, *linear2, **shared)


def fusing(index: int, earlier: BlockPatch, may_quantize: bool, report: Callable[[object], None]) -> BlockPatch:
    """The earlier patch stays in charge, and finds the fused block in place of the original."""

    def patch(arguments: Arguments, extra: Arguments) -> Arguments:
        def fused(arguments: Arguments) -> Any:
            try:
                return {"img": run_block(index, arguments, may_quantize)}
            except REFUSALS as reason:
                report(reason)
            return extra["original_block"](arguments)

        return earlier(arguments, {**extra, "original_block": fused})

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
        may_quantize = activations == "auto"
        patch_single_blocks(clone, self.TITLE, lambda index, _, earlier: fusing(index, earlier, may_quantize, report))
        return (clone,)
