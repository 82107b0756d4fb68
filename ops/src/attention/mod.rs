//! Attention over all keys or over given lists of blocks, and the operands that every quantized attention shares.

mod block_sparse;
mod dense;
pub(crate) mod heads;
mod int8;
mod nvfp4;
pub(crate) mod precision;
pub(crate) mod quantized;
pub(crate) mod scaled_operands;
mod temporal;
pub(crate) mod visibility;

pub use block_sparse::{BlockSparseAttention, block_sparse_attention};
pub use dense::{Attention, attention};
pub use heads::MAX_HEAD_SIZE;
pub use int8::{
    Int8Attention, Int8AttentionFromPrequantized, PrequantizeInt8Attention, int8_attention,
    int8_attention_from_prequantized, prequantize_int8_attention,
};
pub use precision::Precision;
pub use temporal::{TemporalInt8Attention, TemporalPolicy, temporal_int8_attention};
