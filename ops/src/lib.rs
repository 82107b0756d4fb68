//! Warploom's stock operators, with their kernels compiled in.
//!
//! [`linear`], [`attention`] and [`block_sparse_attention`] each describe a call. [`Operator::outputs`] says what to
//! allocate for it, and [`Operators::run`] queues it on a stream.

mod adaln;
mod attention;
mod available;
mod check;
mod draft;
mod floats;
mod flux;
mod kernels;
mod linear;
mod modulate_rows;
mod operator;
mod parts;
mod products;
mod quantizers;
mod rope;
mod routed;
mod rows;
mod scratch;
pub mod tuning;

pub use adaln::{Adaln, adaln, rms_adaln};
pub use attention::*;
pub use available::OPERATOR_NAMES;
pub use draft::{DraftAttention, DraftProxy, PrefixPrecision, draft_attention, draft_partition};
pub use flux::{
    FluxSingleBlock, Layer, ModulationRange, SsbFinish, SsbPrepare, flux_single_block, split_heads, ssb_finish,
    ssb_prepare,
};
pub use kernels::{StockKernel, bundle};
pub use linear::{Activation, Linear, linear};
pub use modulate_rows::{ModulateRows, modulate_rows};
pub use operator::{Launcher, Operator, Operators, Output, Outputs};
pub use products::*;
pub use quantizers::*;
pub use rope::*;
pub use routed::*;
pub use warploom_runtime as runtime;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The call was refused, and nothing was launched.
    #[error("`{name}` {problem}")]
    Argument { name: &'static str, problem: String },
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/quantizers.md")]
struct QuantizersManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/operators.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/draft-attention.md")]
struct DraftManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tuning.md")]
struct TuningManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/blocks.md")]
struct BlocksManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/quantized-products.md")]
struct ProductsManual;
