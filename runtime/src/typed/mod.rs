//! What generated launchers are made of: views whose element type rustc checks, over memory from cudarc, from
//! [`Array`] or from anywhere else.

mod array;
mod call;
mod element;
mod view;

pub use array::Array;
pub use call::{AnyStream, Argument, Bound, Call};
pub use element::{E8M0, ElementType};
pub use float8::{F8E4M3, F8E5M2};
pub use half::{bf16, f16};
pub use view::{View, ViewMut, WritableSlice};

use crate::{Bundle, Error};
use std::sync::OnceLock;

/// Includes the launchers that `warploom_compiler::embed::build` generated in this crate's build script: a module for
/// each kernel, and a function `bundle`.
#[macro_export]
macro_rules! include_kernels {
    () => {
        include!(env!("WARPLOOM_LAUNCHERS", "call `warploom_compiler::embed::build` in this crate's build.rs"));
    };
}

/// A bundle in the program's own image, unpacked on first use.
pub struct Embedded {
    bytes: &'static [u8],
    unpacked: OnceLock<Bundle>,
}

impl Embedded {
    pub const fn new(bytes: &'static [u8]) -> Self {
        Self { bytes, unpacked: OnceLock::new() }
    }

    pub fn bundle(&self) -> Result<&Bundle, Error> {
        if let Some(bundle) = self.unpacked.get() {
            return Ok(bundle);
        }
        let bundle = Bundle::from_bytes(self.bytes)?;
        Ok(self.unpacked.get_or_init(|| bundle))
    }
}
