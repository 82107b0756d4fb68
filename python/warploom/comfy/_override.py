"""ComfyUI's attention override: one slot, which each node fills with a function that can pass a call on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ._host import REFUSALS, Declined, reporter

SLOT = "optimized_attention_override"
#: Among the same options, it says that the spike node has been applied.
HAS_SPIKE = "warploom_has_spike"


@dataclass(frozen=True)
class AttentionCall:
    """The host's arguments, with `q`, `k` and `v` as `[B, S, H, D]` and the mask as `[B, H, Sq, Sk]` or less."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    scale: float | None
    may_quantize: bool
    gives_heads_first: bool
    options: dict[str, Any]

    def check_is_plain(self) -> None:
        """Declines what the attentions that choose their own blocks cannot do."""
        if self.mask is not None:
            raise Declined("it has a mask")
        if self.q.shape != self.k.shape:
            raise Declined("it is not self-attention with a key head for each query head")


def read_call(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    mask: Tensor | None = None,
    attn_precision: object = None,
    skip_reshape: bool = False,
    skip_output_reshape: bool = False,
    **named: Any,
) -> AttentionCall:
    if any(x.ndim != (4 if skip_reshape else 3) for x in (q, k, v)):
        raise Declined("its tensors do not have the usual axes")
    if skip_reshape:
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    else:
        key_heads = k.shape[2] * heads // q.shape[2] if named.get("enable_gqa") else heads
        q, k, v = q.unflatten(2, (heads, -1)), k.unflatten(2, (key_heads, -1)), v.unflatten(2, (key_heads, -1))
    mask = mask[:, None] if mask is not None and mask.ndim == 3 else mask
    may_quantize, options = named.get("low_precision_attention") is not False, named.get("transformer_options") or {}
    return AttentionCall(q, k, v, mask, named.get("scale"), may_quantize, skip_output_reshape, options)


def override_attention(model: Any, node: str, attend: Callable[[AttentionCall], Tensor | None]) -> None:
    """`attend` gives `[B, S, H, D]`, or `None` for a call that is not its to take."""
    options, report = model.model_options["transformer_options"], reporter(node)
    earlier = options.get(SLOT)

    def override(func: Callable[..., Any], *positional: Any, **named: Any) -> Any:
        try:
            call = read_call(*positional, **named)
            if (o := attend(call)) is not None:
                return o.transpose(1, 2) if call.gives_heads_first else o.flatten(2)
        except REFUSALS as reason:
            report(reason)
        return earlier(func, *positional, **named) if earlier else func(*positional, **named)

    options[SLOT] = override
