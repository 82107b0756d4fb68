"""Every operator on shapes of other models, odd lengths, batches, f16, packed views, and tiny and huge calls.

No variant was chosen for these, and none has a tuning result.
"""

from . import attention, blocks, others, products

ROWS = {
    "untuned-gemm": products.plain,
    "untuned-fused": products.fused,
    "untuned-fp8": products.fp8,
    "untuned-weights": products.quantized_weights,
    "untuned-codes": products.quantized_operands,
    "untuned-attention": attention.exact,
    "untuned-masked": attention.masked,
    "untuned-int8": attention.int8,
    "untuned-routed": attention.routed,
    "untuned-draft": attention.draft,
    "untuned-bandwidth": blocks.bandwidth,
    "untuned-blocks": blocks.blocks,
    "untuned-others": others.others,
    "untuned-sparse": attention.sparse,
}
