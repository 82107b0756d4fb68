//! The quantizers and their inverses, with comfy-kitchen's names and bytes.

mod block_scaled;
mod fp8;
mod int8;
mod int8_rows;
mod probes;
mod tiling;

pub(crate) use probes::probe;
pub use {block_scaled::*, fp8::*, int8::*, int8_rows::*, tiling::*};
