//! The Rust form of each call that the sweep makes.

use crate::arguments::Arguments;
use anyhow::{Result, bail};
use warploom_ops::*;

pub fn build(operator: &str, from: &Arguments) -> Result<Box<dyn Operator>> {
    /// The fields are read by their names. The others come from the expression after `..`.
    macro_rules! call {
        ($type:ident: $($field:ident)* $(, ..$rest:expr)?) => {
            Box::new($type { $($field: from.get(stringify!($field))?,)* $(..$rest)? })
        };
    }
    let tensor = |name| from.get(name);
    let layer = |[weight, scale, bias]: [&'static str; 3]| {
        anyhow::Ok(Layer { weight: tensor(weight)?, scale: from.get(scale)?, bias: tensor(bias)? })
    };
    Ok(match operator {
        "linear" => call!(Linear: x weight bias activation gate residual x_scale weight_scale out_dtype),
        "gemv_awq_w4a16" => call!(GemvAwqW4a16: x qweight wscales wzeros bias group_size),
        "int8_linear" => call!(Int8Linear: x weight weight_scale bias out_dtype convrot convrot_groupsize input_act
            input_act_weight input_act_eps residual residual_scale weight_tiled),
        "scaled_mm_svdquant_w4a4" => {
            call!(ScaledMmSvdquantW4a4: act wgt ascales wscales lora_act_in lora_up bias act_unsigned)
        }
        "scaled_mm_nvfp4" => {
            call!(ScaledMmNvfp4: a b tensor_scale_a tensor_scale_b block_scale_a block_scale_b bias out_dtype alpha)
        }
        "scaled_mm_mxfp8" => call!(ScaledMmMxfp8: a b block_scale_a block_scale_b bias out_dtype),
        "attention" => {
            call!(Attention: attn_mask is_causal scale precision, ..attention(tensor("q")?, tensor("k")?, tensor("v")?))
        }
        "block_sparse_attention" => {
            call!(BlockSparseAttention: q k v block_indices block_counts block_size scale precision)
        }
        "int8_attention" => call!(Int8Attention: q k v attn_mask scale),
        "temporal_int8_attention" => call!(TemporalInt8Attention: q k v policy scale),
        "temporal_sol_attn" => call!(TemporalSolAttention: q k v policy tau token_aug sink_q return_route),
        "sol_attn_rows" => call!(SolAttentionRows: q k v scale tau thresh_type int8_qk int8_pv sink_blocks sink_q
            sink_tokens sink_start kv_splits return_route),
        "mm_int8" => call!(MmInt8: a b),
        "modulate_rows" => call!(ModulateRows: x scale shift rows),
        "sol_attn" => call!(SolAttention: q k v tau scale sink_blocks sink_q key_bias topk_ratio tail block_len
            coarse_gate token_aug q_offset return_route),
        "spike_attention" => {
            call!(SpikeAttention: q k v tau event_cap_pct sink_tokens precision scale return_stats return_route)
        }
        "draft_attention" => call!(DraftAttention: q k v video_shape prefix_tokens sparsity_ratio query_block_size
            nvfp4_ratio int8_ratio mxfp8_ratio fp16_ratio prefix_kv_precision prefix_query_precision draftmap_proxy
            diag_jensen maxpool_weight enable_anchors smooth_k nvfp4_scales return_route),
        "quantize_per_tensor_fp8" => call!(QuantizePerTensorFp8: x scale output_type),
        "dequantize_per_tensor_fp8" => call!(DequantizePerTensorFp8: x scale output_type),
        "stochastic_rounding_fp8" => call!(StochasticRoundingFp8: x rng output_type),
        "quantize_nvfp4" => call!(QuantizeNvfp4: x per_tensor_scale pad_16x hi_first),
        "dequantize_nvfp4" => call!(DequantizeNvfp4: qx per_tensor_scale block_scales output_type hi_first),
        "quantize_mxfp8" => call!(QuantizeMxfp8: x pad_32x),
        "dequantize_mxfp8" => call!(DequantizeMxfp8: qx block_scales output_type),
        "quantize_svdquant_w4a4" => call!(QuantizeSvdquantW4a4: x smooth lora_down pad_size act_unsigned lora_x),
        "quantize_int8_rowwise" => Box::new(quantize_int8_rowwise(tensor("x")?)),
        "quantize_int8_tensorwise" => Box::new(quantize_int8_tensorwise(tensor("x")?)),
        "dequantize_int8_simple" => call!(DequantizeInt8Simple: q scale),
        "adaln" => call!(Adaln: eps, ..adaln(tensor("x")?, tensor("scale")?, tensor("shift")?)),
        "rms_adaln" => call!(Adaln: eps, ..rms_adaln(tensor("x")?, tensor("scale")?, tensor("shift")?)),
        form if form.contains("rope") => {
            let [q, k] = if form.starts_with("rms") { ["q", "k"] } else { ["xq", "xk"] }.map(tensor);
            let (split_half, in_place) = (form.contains("split_half"), form.ends_with('_'));
            let rot_dim = from.get::<Option<_>>("rot_dim")?.unwrap_or(0);
            let plain = Rope { split_half, in_place, rot_dim, ..apply_rope(q?, k?, tensor("freqs_cis")?) };
            call!(Rope: q_scale k_scale, ..plain)
        }
        "flux_single_block" => {
            let layers = [layer(["mod_w", "mod_w_scale", "mod_b"])?, layer(["l1w", "l1w_scale", "l1b"])?];
            let norms = [tensor("q_norm_w")?, tensor("k_norm_w")?];
            let prepare = ssb_prepare(tensor("x")?, tensor("vec")?, from.get("pe")?, layers, norms);
            let fp8_activations = from.get::<Option<_>>("fp8_activations")?.unwrap_or(true);
            let block =
                flux_single_block(SsbPrepare { fp8_activations, ..prepare }, layer(["l2w", "l2w_scale", "l2b"])?);
            call!(FluxSingleBlock: attn_mask precision, ..block)
        }
        _ => bail!("this benchmark does not know the operator"),
    })
}
