//! Warploom's tile language: source files in, verified [Tile IR](ir) out, and an interpreter that defines its meaning.
//!
//! ```
//! let source = "
//!     kernel double(x: f32[N], out y: f32[N]) {
//!         tune B = 256 | 1024;
//!         grid i in tiles(N, B) { y[i] = 2.0 * x[i]; }
//!     }";
//! let module = warploom_dsl::Module::parse("double.tile", source)?;
//! let info = &module.kernels()[0];
//! let specialization = &info.specializations[0];
//! let kernel = module.instantiate(info, specialization, &specialization.tilings[1])?;
//! assert!(kernel.to_string().contains("f32[1024]"));
//! # Ok::<(), warploom_dsl::Diagnostics>(())
//! ```

mod diagnostics;
mod elaborate;
mod habits;
mod interpreter;
pub mod ir;
pub mod limits;
mod module;
pub mod ssa;
mod syntax;

pub use diagnostics::Diagnostics;
pub use interpreter::{Argument, InterpretError, interpret, interpret_printing};
pub use module::{KernelInfo, Module, Specialization, Tiling, format, read_source};
