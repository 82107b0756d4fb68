"""The node that runs the single-stream blocks dense, then by turns with spike attention and from a cache."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal

from torch import Tensor

from .._routed import spike_attention
from ..step_cache import StepCache, step_mode
from ._host import (
    KEY,
    Arguments,
    BlockPatch,
    Declined,
    host,
    log,
    model_call,
    patch_single_blocks,
    patched_clone,
    require,
)
from ._node import Node, choice, number
from ._override import HAS_SPIKE, AttentionCall, override_attention

#: A block works in about this many times the memory of its attention's result, and the cache leaves that free.
WORKING_SPACE = 24


def labelling(index: int, count: int, earlier: BlockPatch) -> BlockPatch:
    """Tells the attention which block it is in, as only newer hosts do."""

    def patch(arguments: Arguments, extra: Arguments) -> Arguments:
        labels = {"block_type": "single", "block_index": index, "total_blocks": count}
        options = {**arguments.get("transformer_options", {}), **labels}
        return earlier({**arguments, "transformer_options": options}, extra)

    return patch


class Schedule:
    def __init__(self, start: float, cache: bool, keep: float, tau: float, precision: Literal["exact", "int8"]) -> None:
        self.start, self.precision, self.options = start, precision, {"event_cap_pct": keep, "tau": tau}
        self.cache, self.uses_cache = StepCache(), cache
        self.say = functools.cache(log.info)

    def attend(self, call: AttentionCall) -> Tensor | None:
        options, state = call.options, model_call(call.options)
        if options.get("block_type") != "single":
            return None
        if state.progress is None:
            raise Declined("the sampler does not say which step this is")
        if step_mode(*state.progress, self.start, cache=False) == "dense":
            return None
        if state.text_tokens is None:
            raise Declined("the model's text is not known to come first among the tokens")
        call.check_is_plain()
        require("spike_attention", call.q, call.k, call.v)
        spike = functools.partial(self.spike, call, state.text_tokens)
        if not self.uses_cache or "uuids" not in options:
            return spike()

        def keep() -> bool:
            if self not in state.decisions:
                state.decisions[self] = self.has_room(call.q, options.get("total_blocks", 1))
            return state.decisions[self]

        key = tuple(options["uuids"]), options.get("block_index"), call.q.shape, call.q.dtype, call.q.device
        return self.cache.attend(key, spike, keep)

    def spike(self, call: AttentionCall, text_tokens: int) -> Tensor:
        options: dict[str, Any] = {**self.options, "precision": self.precision if call.may_quantize else "exact"}
        o: Tensor = spike_attention(
            call.q, call.k, call.v, sink_tokens=text_tokens, scale=call.scale, tokens_first=True, **options
        )
        return o

    def has_room(self, q: Tensor, blocks: int) -> bool:
        fits = bool(host("model_management").get_free_memory(q.device) >= (blocks + WORKING_SPACE) * q.nbytes)
        outcome = "keeps" if fits else "runs spike attention instead while it has no room for"
        self.say(f"Warploom's step cache {outcome} {blocks * q.nbytes / 2**20:.4g} MiB for each call of the model")
        return fits


class WarploomSpike(Node):
    TITLE = "Warploom spike with step cache"
    DESCRIPTION = "In the middle steps, FLUX's single-stream blocks attend sparsely, and reuse every other result."
    SETTINGS = {
        "start": number(0.35, 0.0, 1.0, "The share of the steps that stays dense. So do the last two."),
        "cache": ("BOOLEAN", {"default": True, "tooltip": "It takes 1 GiB for each conditioning at 1024×1024."}),
        "keep": number(0.35, 0.01, 1.0, "The share of the blocks that is kept at most, besides the text."),
        "tau": number(0.05, 0.0, 1.0, "How far from the lowest score to the highest a block must be."),
        "precision": choice(["exact", "8-bit"], "The arithmetic within the blocks that are kept."),
    }

    def patch(
        self,
        model: Any,
        start: float = 0.35,
        cache: bool = True,
        keep: float = 0.35,
        tau: float = 0.05,
        precision: str = "exact",
    ) -> tuple[Any]:
        self.check(start=start, keep=keep, tau=tau, precision=precision)
        clone, hooks = patched_clone(model), host("patcher_extension")
        schedule = Schedule(start, cache, keep, tau, "exact" if precision == "exact" else "int8")

        def evaluate(executor: Callable[..., Any], *positional: Any, **named: Any) -> Any:
            with schedule.cache.evaluation():
                return executor(*positional, **named)

        patch_single_blocks(clone, self.TITLE, labelling)
        override_attention(clone, self.TITLE, schedule.attend)
        clone.model_options["transformer_options"][HAS_SPIKE] = True
        clone.add_wrapper_with_key(hooks.WrappersMP.PREDICT_NOISE, KEY, evaluate)
        clone.add_callback_with_key(hooks.CallbacksMP.ON_CLEANUP, KEY, lambda _: schedule.cache.clear())
        return (clone,)
