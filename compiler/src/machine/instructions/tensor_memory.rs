//! `tcgen05`: the matrix unit that keeps its accumulators in tensor memory.

use super::{Descriptor, MatrixTypes, operand_list};
use crate::machine::{Effect, Emitter, Register};
use warploom_dsl::ssa::Value;
use warploom_types::Element;

/// The most columns that one load or store moves here.
const COLUMNS_AT_ONCE: usize = 32;

/// Cuts `columns` into the powers of two that the instructions move, as start and count.
fn column_runs(columns: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let count = 1 << (columns - start).min(COLUMNS_AT_ONCE).checked_ilog2()?;
        start += count;
        Some((start - count, count))
    })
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

    /// Each lane reads `columns` words of its own row.
    pub fn load_tensor_memory(&self, address: Value, columns: usize, register: Register) -> Vec<Value> {
        let load = |(start, count)| {
            let text = format!("tcgen05.ld.sync.aligned.32x32b.x{count}.b32 {}, [${count}];", operand_list(0, count));
            self.asm(text, Effect::Ordered, &[self.add(address, start as u32)], &vec![register; count])
        };
        self.asm_in_place(
            "tcgen05.wait::ld.sync.aligned;",
            &column_runs(columns).flat_map(load).collect::<Vec<_>>(),
            &[],
        )
    }

    pub fn store_tensor_memory(&self, address: Value, words: &[Value]) {
        for (start, count) in column_runs(words.len()) {
            let text = format!("tcgen05.st.sync.aligned.32x32b.x{count}.b32 [$0], {};", operand_list(1, count));
            self.ordered(text, &[&[self.add(address, start as u32)], &words[start..start + count]].concat());
        }
        self.ordered("tcgen05.wait::st.sync.aligned;", &[]);
    }

    /// Starts a product of 128 rows and `n` columns into `sums`. `a` is in shared memory, or else at an address in tensor
    /// memory. One thread issues it.
    pub fn start_tensor_memory_product(
        &self,
        types: MatrixTypes,
        n: u32,
        sums: Value,
        a: Result<Descriptor, Value>,
        b: Descriptor,
        accumulate: bool,
    ) {
        let code = |element| u32::from(matches!(element, Element::Bf16 | Element::I8 | Element::E5m2));
        let (kind, sum_code) = match (types.accumulator, types.a.bits()) {
            (Element::I32, _) => ("i8", 2),
            (_, 8) => ("f8f6f4", 1),
            _ => ("f16", 1),
        };
        let majors = u32::from(a.is_ok_and(|a| a.mn_major)) | u32::from(b.mn_major) << 1;
        let form =
            sum_code << 4 | code(types.a) << 7 | code(types.b) << 10 | majors << 15 | (n >> 3) << 17 | (128 >> 4) << 24;
        let (build_a, name_a, operand_a) = match a {
            Ok(descriptor) => (descriptor.build("a", 1, 1), "a", descriptor.base),
            Err(address) => (String::new(), "[$1]", address),
        };
        let product = format!("tcgen05.mma.cta_group::1.kind::{kind} [$0], {name_a}, b, $3, $4;");
        let text = format!("{{ .reg .b32 low, high; .reg .b64 a, b; {build_a} {} {product} }}", b.build("b", 2, 1));
        self.ordered(text, &[sums, operand_a, b.base, self.int(form), self.truth(accumulate)]);
    }

    /// Has `barrier` arrived at when this thread's products so far are done.
    pub fn commit_tensor_memory_products(&self, barrier: Value) {
        self.ordered("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [$0];", &[barrier]);
    }
}
