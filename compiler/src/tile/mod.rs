//! Passes and analyses over Tile IR.

mod facts;
mod fp8;
mod masks;
mod operands;
mod pairs;
mod parts;
mod repeats;
mod rows;
mod scaled;
mod widen;

pub use facts::Facts;
pub use operands::behind_dots;
pub use pairs::has_pairs;
pub use rows::{Defined, TileIr, Tiles};
use warploom_dsl::ir::{Kernel, Op, Program};
use warploom_dsl::ssa::{Kind, Operation, Value};
use warploom_targets::Target;
use warploom_types::{Access, ParamId, ParamKind, Signature, SizeExpr};
pub use widen::{Unit, scales_of, unit_of_dot};

/// Readies a kernel for planning. Its meaning stays.
pub fn prepare(mut kernel: Kernel, target: &Target) -> Kernel {
    // Only the interpreter prints.
    kernel.program = kernel.program.rewrite(|_, inst| matches!(inst.op(), Some(Op::Print(_))));
    kernel.program = fp8::fuse_sums(&kernel.program, target);
    kernel.program = fp8::add_unit_scales(&kernel.program, target);
    kernel.program = scaled::expand(&kernel.program, target);
    repeats::merge(&mut kernel);
    kernel.program = parts::split(&kernel);
    kernel.program = masks::guard(&kernel.program);
    kernel.program = operands::select_loads(&kernel);
    kernel.program = widen::dots(&kernel.program, target);
    kernel.program.prune();
    debug_assert_eq!(warploom_dsl::ir::verify(&kernel), Ok(()));
    kernel.program = pairs::narrow(&kernel.program, target);
    kernel.program.prune();
    kernel
}

/// Whether a loop uses this tile, which was made before it.
pub fn precedes_its_loop(program: &Program, tile: Value) -> bool {
    let (mut is_made, mut found) = (false, false);
    program.body.walk(&mut |inst| {
        found |= is_made && matches!(inst.kind, Kind::For(_)) && inst.uses().contains(&tile);
        is_made |= inst.results.contains(&tile);
    });
    found
}

pub fn is_input(signature: &Signature, tensor: ParamId) -> bool {
    matches!(signature.param(tensor).kind, ParamKind::Tensor { access: Access::In, .. })
}

pub fn shape_of(signature: &Signature, tensor: ParamId) -> &[SizeExpr] {
    match &signature.param(tensor).kind {
        ParamKind::Tensor { shape, .. } => shape,
        ParamKind::Scalar { .. } => &[],
    }
}

/// Whether the result depends on nothing but the operands and the arguments of the launch.
pub fn is_pure(signature: &Signature, op: &Op) -> bool {
    !op.has_effect() && op.tensor().is_none_or(|tensor| is_input(signature, tensor))
}
