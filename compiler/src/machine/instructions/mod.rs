//! The table of PTX instructions that reach LLVM as inline assembly: one typed wrapper for each.

mod arithmetic;
mod block_scaled;
mod matrix;
mod memory;
mod synchronization;
mod tensor_memory;

pub use block_scaled::{ScaleSelector, WarpScales};
pub use matrix::{Descriptor, MatrixOperand, MatrixTypes, WarpgroupProduct};
pub use memory::{Bound, Changes, GlobalAddress, SharedAddress};
pub use tensor_memory::{Lanes, TensorMemoryProduct, TensorMemoryScales};
use warploom_types::Element;

/// `{$first, …}`, naming `count` operands.
fn operand_list(first: usize, count: usize) -> String {
    format!("{{{}}}", (first..first + count).map(|operand| format!("${operand}")).collect::<Vec<_>>().join(", "))
}

fn type_suffix(element: Element) -> String {
    element.to_string().replace('i', "s")
}
