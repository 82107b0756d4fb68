//! `mma.sync` and `wgmma`.

use super::{operand_list, type_suffix};
use crate::machine::{Effect, Emitter};
use std::fmt::Write;
use warploom_dsl::ssa::Value;
use warploom_types::Element;

#[derive(Clone, Copy)]
pub struct MatrixTypes {
    pub a: Element,
    pub b: Element,
    pub accumulator: Element,
}

impl MatrixTypes {
    /// The depth of one instruction: 32 bytes.
    pub fn k(self) -> u32 {
        256 / self.a.bits()
    }

    fn suffix(self) -> String {
        [self.accumulator, self.a, self.b].map(type_suffix).join(".")
    }
}

/// An operand in shared memory, for one instruction.
#[derive(Clone, Copy)]
pub struct Descriptor {
    /// The tile's address in units of 16 bytes.
    pub base: Value,
    /// In bytes, as are the rest.
    pub offset: u32,
    pub leading_offset: u32,
    pub swizzle: u32,
    /// Whether m or n, and not k, is contiguous.
    pub mn_major: bool,
}

impl Descriptor {
    /// Text that builds it in the register `name`, given the operand that holds `base`.
    pub(super) fn build(&self, name: &str, operand: usize, version: u32) -> String {
        let low = (self.offset >> 4) + (self.leading_offset >> 4 << 16);
        let mode = 8 - self.swizzle.ilog2();
        let high = (8 * self.swizzle) >> 4 | version << 14 | mode << 30;
        format!("add.s32 low, ${operand}, {low}; mov.b32 high, {high:#x}; mov.b64 {name}, {{low, high}};")
    }
}

#[derive(Clone, Copy)]
pub enum MatrixOperand {
    Registers([Value; 4]),
    Shared(Descriptor),
}

/// One `wgmma` of 64 rows.
pub struct WarpgroupProduct {
    /// Where its part of the accumulator starts. It has a register for every two columns.
    pub first_sum: usize,
    pub columns: u32,
    pub a: MatrixOperand,
    pub b: Descriptor,
    pub accumulate: bool,
}

impl Emitter {
    /// One product of 8 columns. It has 4 rows for each register of `sum`, and 16 bytes of k for each of `b`.
    pub fn mma(&self, types: MatrixTypes, a: &[Value], b: &[Value], sum: &[Value]) -> Vec<Value> {
        let (rows, k) = (4 * sum.len(), types.k() as usize * b.len() / 2);
        let (inputs, sum_type, mut next) = (types.suffix(), type_suffix(types.accumulator), 0);
        let operands = [sum, a, b, sum].map(|words| {
            next += words.len();
            operand_list(next - words.len(), words.len())
        });
        let text = format!("mma.sync.aligned.m{rows}n8k{k}.row.col.{inputs}.{sum_type} {};", operands.join(", "));
        self.asm(text, Effect::Collective, &[a, b, sum].concat(), &vec![self.register_of(sum[0]); sum.len()])
    }

    /// Starts `products` as one group, and gives the accumulator in flight. With no `accumulator`,
    /// the first product of each part must not accumulate.
    pub fn start_warpgroup_products(
        &self,
        types: MatrixTypes,
        products: &[WarpgroupProduct],
        accumulator: Option<&[Value]>,
    ) -> Vec<Value> {
        let results = products.iter().map(|own| own.first_sum + own.columns as usize / 2).max().unwrap_or(0);
        let mut args: Vec<Value> = Vec::new();
        let mut operand = |value: Value| {
            results
                + args.iter().position(|&arg| arg == value).unwrap_or_else(|| {
                    args.push(value);
                    args.len() - 1
                })
        };
        let mut text = String::from("{ .reg .b32 low, high; .reg .b64 a, b; wgmma.fence.sync.aligned;");
        for product in products {
            let mut tail = if types.accumulator == Element::F32 { ", 1, 1".to_owned() } else { String::new() };
            let mut describe = |descriptor: &Descriptor, name: &str, operand: usize| {
                text += &format!("\n\t{}", descriptor.build(name, operand, 0));
                if types.a.bits() == 16 {
                    tail += if descriptor.mn_major { ", 1" } else { ", 0" };
                }
                name.to_owned()
            };
            let a = match &product.a {
                MatrixOperand::Shared(descriptor) => describe(descriptor, "a", operand(descriptor.base)),
                MatrixOperand::Registers(words) => {
                    format!("{{{}}}", words.map(|word| format!("${}", operand(word))).join(", "))
                }
            };
            let b = describe(&product.b, "b", operand(product.b.base));
            let (k, suffix, accumulate) = (types.k(), types.suffix(), u8::from(product.accumulate));
            let (n, sums) = (product.columns, operand_list(product.first_sum, product.columns as usize / 2));
            write!(text, "\n\twgmma.mma_async.sync.aligned.m64n{n}k{k}.{suffix} {sums}, {a}, {b}, {accumulate}{tail};")
                .expect("strings grow");
        }
        text += "\n\twgmma.commit_group.sync.aligned; }";
        match accumulator {
            Some(sums) => self.asm_in_place(text, sums, &args),
            None => {
                self.asm(text, Effect::Ordered, &args, &vec![crate::machine::Register::of(types.accumulator); results])
            }
        }
    }

    /// Waits until at most `pending` groups are open. `sums` pass through, so that no read moves above the wait.
    pub fn wait_warpgroup_products(&self, pending: u32, sums: &[Value]) -> Vec<Value> {
        self.asm_in_place(format!("wgmma.wait_group.sync.aligned {pending};"), sums, &[])
    }
}
