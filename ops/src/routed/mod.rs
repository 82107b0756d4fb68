//! Attention that chooses its own blocks of keys, by their pooled scores.

mod router;
mod sol;
mod sol_rows;
mod sol_temporal;
mod spike;

pub use sol::{SolAttention, sol_attn};
pub use sol_rows::{SolAttentionRows, ThresholdType, sol_attn_rows};
pub use sol_temporal::{TemporalSolAttention, temporal_sol_attn};
pub use spike::{SpikeAttention, spike_attention};
