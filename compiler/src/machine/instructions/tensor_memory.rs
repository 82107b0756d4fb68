//! `tcgen05`: the matrix unit that keeps its accumulators in tensor memory.

use super::block_scaled::scaled_kind;
use super::{Descriptor, MatrixTypes, operand_list};
use crate::machine::{Effect, Emitter, Register};
use std::ops::Range;
use warploom_dsl::ssa::Value;
use warploom_targets::Scales;
use warploom_types::Element;

/// The most registers that one load or store moves here.
const REGISTERS_AT_ONCE: usize = 32;

/// How the registers of a warp meet its lanes of tensor memory.
#[derive(Clone, Copy)]
pub enum Lanes {
    /// Each thread has a row of 32.
    Rows,
    /// 16 rows, as `mma.sync` has its sums.
    Sums,
    /// 16 rows, as `mma.sync` has the words of `a`.
    Words,
}

impl Lanes {
    /// Cuts `registers` into the powers of two that the instructions move: their shape, registers and first column.
    fn runs(self, registers: usize) -> impl Iterator<Item = (String, Range<usize>, u32)> {
        let (name, at_once, columns) = match self {
            Self::Rows => ("32x32b", 1, 1),
            Self::Sums => ("16x256b", 4, 8),
            Self::Words => ("16x128b", 2, 4),
        };
        let mut end = 0;
        std::iter::from_fn(move || {
            let (start, count) = (end, 1 << (registers - end).min(REGISTERS_AT_ONCE).checked_ilog2()?);
            end += count;
            Some((format!("{name}.x{}", count / at_once), start..end, (start / at_once * columns) as u32))
        })
    }
}

/// One `tcgen05.mma`.
pub struct TensorMemoryProduct {
    pub types: MatrixTypes,
    /// Its rows and columns.
    pub shape: [u32; 2],
    pub sums: Value,
    /// In shared memory, or else at an address in tensor memory.
    pub a: Result<Descriptor, Value>,
    pub b: Descriptor,
    pub scales: Option<TensorMemoryScales>,
    pub accumulate: bool,
}

#[derive(Clone, Copy)]
pub struct TensorMemoryScales {
    pub format: Scales,
    /// Of the words of `a` and of `b`.
    pub addresses: [Value; 2],
    /// The first that it takes of each word.
    pub byte: u32,
}

impl TensorMemoryProduct {
    /// Its modifiers, and its instruction descriptor.
    fn form(&self) -> (String, u32) {
        let Self { types, shape: [m, n], a, b, .. } = *self;
        let code = |element| u32::from(matches!(element, Element::Bf16 | Element::I8 | Element::E5m2 | Element::E2m1));
        let majors = u32::from(a.is_ok_and(|a| a.mn_major)) | u32::from(b.mn_major) << 1;
        let (kind, own_bits) = match (self.scales, types.accumulator, types.a.bits()) {
            (Some(TensorMemoryScales { format, byte, .. }), ..) => {
                (scaled_kind(types, format), byte << 4 | u32::from(format.element == Element::E8m0) << 23 | byte << 29)
            }
            (_, Element::I32, _) => ("kind::i8".to_owned(), 2 << 4),
            (.., 8) => ("kind::f8f6f4".to_owned(), 1 << 4),
            _ => ("kind::f16".to_owned(), 1 << 4),
        };
        (kind, own_bits | code(types.a) << 7 | code(types.b) << 10 | majors << 15 | (n >> 3) << 17 | (m >> 4) << 24)
    }
}

impl Emitter {
    /// Run by one whole warp. The address lands in shared memory at `slot`.
    pub fn allocate_tensor_memory(&self, slot: Value, columns: u32) {
        self.ordered(format!("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], {columns};"), &[slot]);
        self.ordered("tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;", &[]);
    }

    pub fn free_tensor_memory(&self, address: Value, columns: u32) {
        self.ordered(format!("tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, {columns};"), &[address]);
    }

    /// Orders tensor memory operations across the synchronisation that `sync` emits.
    pub fn order_tensor_memory(&self, sync: impl FnOnce()) {
        self.ordered("tcgen05.fence::before_thread_sync;", &[]);
        sync();
        self.ordered("tcgen05.fence::after_thread_sync;", &[]);
    }

    /// Fills `count` registers.
    pub fn load_tensor_memory(&self, lanes: Lanes, address: Value, count: usize, register: Register) -> Vec<Value> {
        let load = |(shape, own, column): (String, Range<usize>, u32)| {
            let text = format!("tcgen05.ld.sync.aligned.{shape}.b32 {}, [${}];", operand_list(0, own.len()), own.len());
            self.asm(text, Effect::Ordered, &[self.add(address, column)], &vec![register; own.len()])
        };
        self.asm_in_place("tcgen05.wait::ld.sync.aligned;", &lanes.runs(count).flat_map(load).collect::<Vec<_>>(), &[])
    }

    /// Only starts the stores.
    pub fn store_tensor_memory(&self, lanes: Lanes, address: Value, words: &[Value]) {
        for (shape, own, column) in lanes.runs(words.len()) {
            let text = format!("tcgen05.st.sync.aligned.{shape}.b32 [$0], {};", operand_list(1, own.len()));
            self.ordered(text, &[&[self.add(address, column)], &words[own]].concat());
        }
    }

    pub fn wait_tensor_memory_stores(&self) {
        self.ordered("tcgen05.wait::st.sync.aligned;", &[]);
    }

    /// One thread issues it.
    pub fn start_tensor_memory_product(&self, product: &TensorMemoryProduct) {
        let &TensorMemoryProduct { sums, a, b, scales, accumulate, .. } = product;
        let (kind, form) = product.form();
        let (build_a, name_a, operand_a) = match a {
            Ok(descriptor) => (descriptor.build("a", 1, 1), "a", descriptor.base),
            Err(address) => (String::new(), "[$1]", address),
        };
        let name_scales = if scales.is_some() { "[$5], [$6], " } else { "" };
        let product = format!("tcgen05.mma.cta_group::1.{kind} [$0], {name_a}, b, $3, {name_scales}$4;");
        let text = format!("{{ .reg .b32 low, high; .reg .b64 a, b; {build_a} {} {product} }}", b.build("b", 2, 1));
        let args = [sums, operand_a, b.base, self.int(form), self.truth(accumulate)].into_iter();
        self.ordered(text, &args.chain(scales.into_iter().flat_map(|scales| scales.addresses)).collect::<Vec<_>>());
    }

    /// Has `barrier` arrived at when this thread's products so far are done.
    pub fn commit_tensor_memory_products(&self, barrier: Value) {
        self.ordered("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [$0];", &[barrier]);
    }
}
