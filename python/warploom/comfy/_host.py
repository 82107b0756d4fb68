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

KEY = "warploom"
#: The models whose text comes first among the tokens.
TEXT_FIRST = ("comfy.ldm.flux.", "comfy.ldm.chroma", "comfy.ldm.qwen_image.")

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
    #: The tokens of text, if they are known to come first.
    text_tokens: int | None
    #: Frames, height and width of the latent in tokens, if they are known.
    grid: tuple[int, int, int] | None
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
    return options.get(KEY) or ModelCall(sigmas, None, None)


def token_grid(latent: Sequence[int], patch: int | Sequence[int] | None) -> tuple[int, int, int] | None:
    if patch is None or len(latent) not in (4, 5):
        return None
    sizes, steps = (1, *latent[2:])[-3:], (1, *((patch, patch) if isinstance(patch, int) else patch))[-3:]
    frames, height, width = (-(-size // step) for size, step in zip(sizes, steps, strict=False))
    return frames, height, width


def patched_clone(model: Any) -> Any:
    """A clone in which each call of the model leaves a `ModelCall` for its blocks."""
    clone, network = model.clone(), model.get_model_object("diffusion_model")
    is_text_first = type(network).__module__.startswith(TEXT_FIRST)
    patch = getattr(network, "patch_size", None)

    def describe(executor: Callable[..., Any], x: Tensor, t: Tensor, *rest: Any, **named: Any) -> Any:
        concatenated, text, control, options, *others = rest
        text_tokens = text.shape[1] if is_text_first and text is not None else None
        call = ModelCall(model_call(options).sigmas, text_tokens, token_grid(x.shape, patch))
        return executor(x, t, concatenated, text, control, {**options, KEY: call}, *others, **named)

    kind = host("patcher_extension").WrappersMP.APPLY_MODEL
    if not clone.get_wrappers(kind, KEY):
        clone.add_wrapper_with_key(kind, KEY, describe)
    return clone
