"""Imported first by a fresh interpreter that has the mock driver: makes CPU tensors pass for those of two GPUs."""

from functools import partial

import torch

#: What PyTorch would say is current on each GPU.
streams = [0, 0]
torch._C._cuda_getCurrentRawStream = streams.__getitem__
# Without this, tensors are read through their attributes, as they are on older releases.
torch.Tensor.__dlpack_c_exchange_api__ = None


def tensors_of(gpu):
    return type("OnGpu", (torch.Tensor,), {"is_cuda": True, "get_device": lambda _: gpu})


def quantizer_arguments(q):
    """Of the quantizers, the norms and the forms of RoPE."""
    x, one, table = q[0, 0], q[0, 0, 0, 0].float(), q.new_zeros(1, 1, 1, 32, 2, 2)
    codes, fp8, scales = x.byte(), x.to(torch.float8_e4m3fn), x[:16].byte().view(128, 8)
    forms = {
        f"{family}{pairing}{count}{place}": (*turned, table, *weight)
        for family, weight in [("apply_rope", []), ("rms_rope", [x[0].clone()])]
        for pairing in ("", "_split_half")
        for count, turned in [("", [q, q.clone()]), ("1", [q])]
        for place in ("", "_")
    }
    return forms | {
        "quantize_per_tensor_fp8": (x, one),
        "dequantize_per_tensor_fp8": (fp8, one),
        "stochastic_rounding_fp8": (x, codes),
        "quantize_nvfp4": (x, one),
        "dequantize_nvfp4": (codes, one, scales),
        "quantize_mxfp8": (x,),
        "dequantize_mxfp8": (fp8, scales[:, :4]),
        "to_blocked": (codes,),
        "from_blocked": (scales, 1, 8),
        "swap_nibbles": (codes,),
        "quantize_int8_rowwise": (x,),
        "quantize_int8_tensorwise": (x,),
        "dequantize_int8_simple": (x.char(), one),
        "adaln": (x, x, x),
        "rms_adaln": (x, x, x),
    }


def product_arguments(q):
    x, one = q[0, 0], q[0, 0, 0, 0].float()
    codes, nibbles, scales = x.char(), x[:, :32].byte(), x[:8].byte().view(128, 4)
    return {
        "scaled_mm_nvfp4": (nibbles, nibbles, one, one, scales, scales),
        "scaled_mm_mxfp8": (nibbles, nibbles, scales, scales),
        "quantize_svdquant_w4a4": (x, x[0], x),
        "scaled_mm_svdquant_w4a4": (nibbles, nibbles, x[:1], x[:1], x, x),
        "gemv_awq_w4a16": (x, nibbles, x[:1], x[:1]),
        "mm_int8": (codes, codes),
        "int8_linear": (x, codes, one),
    }


def calls(gpu):
    """One of each operator."""
    import warploom

    q = torch.zeros(1, 1, 64, 64, dtype=torch.float16).as_subclass(tensors_of(gpu))
    lists, wide = q[..., :1, :1].int(), q.view(1, 32, 1, 128)
    x, weight = q.view(1, 32, 128), q.new_zeros(512, 256)
    first = [own for rows in (384, 512) for own in (weight[:rows, :128], None, weight[:rows, 0])]
    prepare, last = (x, x[:, 0], None, *first, x[0, 0], x[0, 0]), (weight[:128], None, x[0, 0])
    return {
        **{name: partial(getattr(warploom, name), *given) for name, given in quantizer_arguments(q).items()},
        **{name: partial(getattr(warploom, name), *given) for name, given in product_arguments(q).items()},
        "linear": lambda: warploom.linear(q, q[0, 0]),
        "attention": lambda: warploom.attention(q, q, q),
        "block_sparse_attention": lambda: warploom.block_sparse_attention(q, q, q, lists, lists[0]),
        "int8_attention": lambda: warploom.int8_attention(q, q, q),
        "draft_attention": lambda: warploom.draft_attention(wide, wide, wide, video_shape=(2, 4, 4)),
        "sol_attn": lambda: warploom.sol_attn(wide, wide, wide),
        "sol_attn_rows": lambda: warploom.sol_attn_rows(wide, wide, wide),
        "spike_attention": lambda: warploom.spike_attention(q, q, q),
        "ssb_prepare": lambda: warploom.ssb_prepare(*prepare),
        "ssb_finish": lambda: warploom.ssb_finish(x, x, x, x[:, :1], *last),
        "flux_single_block": lambda: warploom.flux_single_block(*prepare, *last),
        "modulate_rows": lambda: warploom.modulate_rows(x[0], x[0], x[0], x[0, :, 0].int()),
    }
