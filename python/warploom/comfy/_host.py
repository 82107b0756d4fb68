"""What all nodes need of ComfyUI: where a call of the model stands, and a way to hand a call back.

ComfyUI deep-copies a model's options for each clone. So every patch is a plain function, which is not copied.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .._availability import check_available
from ..step_cache import step_index

Arguments = dict[str, Any]
#: Takes a block's arguments and `{"original_block": …}`, and gives `{"img": …}`.
BlockPatch = Callable[[Arguments, Arguments], Arguments]

KEY = "warploom"
#: The models whose text comes first among the tokens.
TEXT_FIRST = ("comfy.ldm.flux.", "comfy.ldm.chroma", "comfy.ldm.qwen_image.")
#: The models whose picture comes last, after text, references and sound.
PICTURE_LAST = ("comfy.ldm.minimax.",)

log = logging.getLogger(KEY)


class Declined(Exception):
    """The host is to run this call itself. The message says why."""


#: Operators refuse a call with a ValueError, before they launch anything.
REFUSALS = (Declined, ValueError)


def host(module: str) -> Any:
    """A module of ComfyUI, which is there only inside it."""
    return import_module(f"comfy.{module}")


def reporter(node: str) -> Callable[[object], None]:
    """Logs each reason for which this node hands a call back, the first time."""
    say = functools.cache(lambda reason: log.warning("%s leaves a call to ComfyUI: %s", node, reason))
    return lambda reason: say(str(reason))


#: Only success is remembered.
check_once = functools.cache(check_available)


def require(operator: str, *tensors: Tensor) -> None:
    """Declines unless the operator can run on these tensors' device, with no gradient wanted."""
    try:
        check_once(operator, tensors[0].device)
    except RuntimeError as reason:
        raise Declined(reason) from None
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise Declined("it needs gradients")


@dataclass
class ModelCall:
    """One call of the model, which its blocks find in their `transformer_options`."""

    #: The current sigma, and the run's schedule.
    sigmas: tuple[Tensor | None, Tensor | None]
    #: The one that runs. The host may have loaded it anew since a node saw the model.
    network: Any = None
    #: The tokens of text, if they are known to come first.
    text_tokens: int | None = None
    #: Frames, height and width of the latent in tokens, if they are known.
    grid: tuple[int, int, int] | None = None
    is_picture_last: bool = False
    #: What a node has decided for all blocks of this call.
    decisions: dict[object, bool] = field(default_factory=dict)

    @functools.cached_property
    def progress(self) -> tuple[int, int] | None:
        """The step and the number of steps. It waits for the GPU."""
        current, schedule = self.sigmas
        if current is None or schedule is None:
            return None
        return step_index(float(current.flatten()[0]), schedule.tolist()), len(schedule) - 1


def model_call(options: dict[str, Any]) -> ModelCall:
    sigmas = options.get("sigmas"), options.get("sample_sigmas")
    return options.get(KEY) or ModelCall(sigmas)


def token_grid(latent: Sequence[int], patch: int | Sequence[int] | None) -> tuple[int, int, int] | None:
    if patch is None or len(latent) not in (4, 5):
        return None
    sizes, steps = (1, *latent[2:])[-3:], (1, *((patch, patch) if isinstance(patch, int) else patch))[-3:]
    frames, height, width = (-(-size // step) for size, step in zip(sizes, steps, strict=False))
    return frames, height, width


def patched_clone(model: Any) -> Any:
    """A clone in which each call of the model leaves a `ModelCall` for its blocks."""
    clone, family = model.clone(), type(model.get_model_object("diffusion_model")).__module__

    def describe(executor: Any, x: Tensor, t: Tensor, *rest: Any, **named: Any) -> Any:
        concatenated, text, control, options, *others = rest
        network = executor.class_obj.diffusion_model
        text_tokens = text.shape[1] if family.startswith(TEXT_FIRST) and text is not None else None
        # With sound, `x` holds several latents, of which the video is the first.
        grid = token_grid(named.get("latent_shapes", [x.shape])[0], getattr(network, "patch_size", None))
        call = ModelCall(model_call(options).sigmas, network, text_tokens, grid, family.startswith(PICTURE_LAST))
        return executor(x, t, concatenated, text, control, {**options, KEY: call}, *others, **named)

    kind = host("patcher_extension").WrappersMP.APPLY_MODEL
    if not clone.get_wrappers(kind, KEY):
        clone.add_wrapper_with_key(kind, KEY, describe)
    return clone


def patch_single_blocks(clone: Any, node: str, make: Callable[[int, int, BlockPatch], BlockPatch]) -> None:
    """`make` takes a block's place, the number of blocks, and the patch that the block had, which it is to call."""
    count = len(getattr(clone.get_model_object("diffusion_model"), "single_blocks", []))
    if not count:
        reporter(node)("the model has no single-stream blocks")
    patches = clone.model_options["transformer_options"].get("patches_replace", {}).get("dit", {})
    for index in range(count):
        earlier = patches.get(("single_block", index), lambda arguments, extra: extra["original_block"](arguments))
        clone.set_model_patch_replace(make(index, count, earlier), "dit", "single_block", index)
