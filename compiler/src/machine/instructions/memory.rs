//! Loads, stores and copies.

use super::{operand_list, type_suffix};
use crate::machine::Register::I32;
use crate::machine::{Effect, Emitter};
use warploom_dsl::ir::AtomicOp;
use warploom_dsl::ssa::Value;
use warploom_types::Element;

/// `base + stride · offset` bytes, or `base + offset` with no stride; accessed only if `guard` and `bound` hold.
/// The instruction does this arithmetic itself: done outside, it would be hoisted and fill the register file.
#[derive(Clone, Copy)]
pub struct GlobalAddress {
    pub base: Value,
    pub stride: Option<Value>,
    pub offset: u32,
    pub guard: Value,
    pub bound: Option<Bound>,
}

/// Holds if `0 <= start + offset < end`.
#[derive(Clone, Copy)]
pub struct Bound {
    pub start: Value,
    pub offset: u32,
    pub end: Value,
}

#[derive(Clone, Copy)]
pub struct SharedAddress {
    pub base: Value,
    pub offset: u32,
}

impl GlobalAddress {
    /// Opens a scope that sets the predicate `inside` and the address `at`. Its operands start at `$first`.
    fn open(&self, first: usize) -> (String, Vec<Value>) {
        let mut args = Vec::new();
        let mut name = |value| {
            args.push(value);
            format!("${}", first + args.len() - 1)
        };
        let (base, guard, offset) = (name(self.base), name(self.guard), self.offset);
        let address = match self.stride {
            Some(stride) => format!("mad.lo.s64 at, {}, {offset}, {base};", name(stride)),
            None => format!("add.s64 at, {base}, {offset};"),
        };
        let test = match self.bound {
            Some(Bound { start, offset, end }) => format!(
                ".reg .b32 index; add.s32 index, {}, {offset}; setp.lt.and.u32 inside, index, {}, {guard};",
                name(start),
                name(end)
            ),
            None => format!("mov.pred inside, {guard};"),
        };
        (format!("{{ .reg .pred inside; .reg .b64 at; {test} {address}"), args)
    }
}

/// When a tensor can change while the kernel runs.
#[derive(Clone, Copy)]
pub enum Changes {
    Never,
    /// The kernel before may still write it. Nothing orders a non-coherent load after the wait for that.
    UntilTheWait,
    Always,
}

/// The type suffix that moves `bytes` bytes through 32-bit registers, and those registers.
fn vector(bytes: u32, first: usize) -> (String, String, usize) {
    let words = bytes.div_ceil(4) as usize;
    match words {
        1 => (format!("u{}", bytes * 8), format!("${first}"), 1),
        _ => (format!("v{words}.u32"), operand_list(first, words), words),
    }
}

impl Emitter {
    /// Gives zeros where the address is not accessed.
    pub fn load_global(&self, address: GlobalAddress, bytes: u32, changes: Changes) -> Vec<Value> {
        let (suffix, registers, words) = vector(bytes, 0);
        let (scope, args) = address.open(words);
        let zeros: String = (0..words).map(|word| format!("mov.b32 ${word}, 0; ")).collect();
        let (cache, effect) = match changes {
            Changes::Never => (".nc", Effect::None),
            Changes::UntilTheWait => ("", Effect::None),
            Changes::Always => ("", Effect::Ordered),
        };
        let text = format!("{scope} {zeros}@inside ld.global{cache}.{suffix} {registers}, [at]; }}");
        self.asm(text, effect, &args, &vec![I32; words])
    }

    /// Into L1 if `nearest`, else into L2.
    pub fn prefetch(&self, address: GlobalAddress, nearest: bool) {
        let (scope, args) = address.open(0);
        self.ordered(format!("{scope} @inside prefetch.global.{} [at]; }}", if nearest { "L1" } else { "L2" }), &args);
    }

    pub fn store_global(&self, address: GlobalAddress, bytes: u32, words: &[Value]) {
        let (suffix, registers, _) = vector(bytes, 0);
        let (scope, args) = address.open(words.len());
        self.ordered(format!("{scope} @inside st.global.{suffix} [at], {registers}; }}"), &[words, &args].concat());
    }

    /// Gives the old value, or zero where the address is not accessed.
    pub fn atomic(&self, op: AtomicOp, element: Element, address: GlobalAddress, value: Value) -> Value {
        let operation = match op {
            AtomicOp::Add | AtomicOp::Min | AtomicOp::Max => format!("{op:?}.{}", type_suffix(element)).to_lowercase(),
            AtomicOp::And | AtomicOp::Or | AtomicOp::Xor => format!("{op:?}.b32").to_lowercase(),
            AtomicOp::Exchange => "exch.b32".to_owned(),
        };
        let (scope, args) = address.open(2);
        let text = format!("{scope} mov.b32 $0, 0; @inside atom.global.{operation} $0, [at], $1; }}");
        self.asm(text, Effect::Ordered, &[&[value], &args[..]].concat(), &[self.register_of(value)])[0]
    }

    /// Gives zeros unless `guard` holds.
    pub fn load_shared(&self, address: SharedAddress, bytes: u32, guard: Value) -> Vec<Value> {
        let (suffix, registers, words) = vector(bytes, 0);
        let load = format!("ld.shared.{suffix} {registers}, [${words}+{}];", address.offset);
        if self.as_constant(guard) == Some(1) {
            return self.asm(load, Effect::Ordered, &[address.base], &vec![I32; words]);
        }
        let zeros: String = (0..words).map(|word| format!("mov.b32 ${word}, 0; ")).collect();
        self.asm(format!("{zeros}@${} {load}", words + 1), Effect::Ordered, &[address.base, guard], &vec![I32; words])
    }

    pub fn store_shared(&self, address: SharedAddress, bytes: u32, words: &[Value], guard: Value) {
        let (suffix, registers, _) = vector(bytes, 1);
        let text = format!("st.shared.{suffix} [$0+{}], {registers};", address.offset);
        self.ordered_if(guard, &text, &[&[address.base], words].concat());
    }

    /// Loads `count` matrices of 8 rows of 16 bytes. Lane `8·j + i` addresses row `i` of matrix `j`.
    pub fn load_matrices(&self, address: SharedAddress, count: usize, transposed: bool) -> Vec<Value> {
        let (transpose, registers) = (if transposed { ".trans" } else { "" }, operand_list(0, count));
        let text = format!(
            "ldmatrix.sync.aligned.m8n8.x{count}{transpose}.shared.b16 {registers}, [${count}+{}];",
            address.offset
        );
        self.asm(text, Effect::Ordered, &[address.base], &vec![I32; count])
    }

    pub fn store_matrices(&self, address: SharedAddress, words: [Value; 4], transposed: bool) {
        let (transpose, offset) = (if transposed { ".trans" } else { "" }, address.offset);
        let text = format!("stmatrix.sync.aligned.m8n8.x4{transpose}.shared.b16 [$0+{offset}], {{$1, $2, $3, $4}};");
        self.ordered(text, &[&[address.base], &words[..]].concat());
    }

    /// Starts copying 16 bytes, or zeros where `from` is not accessed, if `guard` holds.
    pub fn copy_async(&self, to: SharedAddress, from: GlobalAddress, guard: Value) {
        let (scope, args) = from.open(2);
        let copy = format!("@$1 cp.async.cg.shared.global [$0+{}], [at], 16, bytes;", to.offset);
        let text = format!("{scope} .reg .b32 bytes; selp.b32 bytes, 16, 0, inside; {copy} }}");
        self.ordered(text, &[&[to.base, guard], &args[..]].concat());
    }

    pub fn commit_copies(&self) {
        self.ordered("cp.async.commit_group;", &[]);
    }

    pub fn wait_copies(&self, pending: u32) {
        self.ordered(format!("cp.async.wait_group {pending};"), &[]);
    }

    pub fn prefetch_tensor_map(&self, map: Value) {
        self.ordered("prefetch.tensormap [$0];", &[map]);
    }

    /// Starts loading a box into the first `blocks` blocks of the cluster. `coordinates` are outermost first.
    /// With `local`, a load for one block names only that block's memory.
    pub fn tensor_load(&self, to: Value, map: Value, coordinates: &[Value], barrier: Value, blocks: u32, local: bool) {
        let space = if local && blocks == 1 { "cta" } else { "cluster" };
        let (rank, list) = (coordinates.len(), operand_list(3, coordinates.len()));
        let copy = format!("cp.async.bulk.tensor.{rank}d.shared::{space}.global.tile.mbarrier::complete_tx::bytes");
        let operands = format!("[$0], [$1, {list}], [$2]");
        let text = match blocks {
            1 => format!("{copy} {operands};"),
            _ => format!(
                "{{ .reg .b16 mask; mov.b16 mask, {}; {copy}.multicast::cluster {operands}, mask; }}",
                (1 << blocks) - 1
            ),
        };
        self.ordered(
            text,
            &[to, map, barrier].into_iter().chain(coordinates.iter().rev().copied()).collect::<Vec<_>>(),
        );
    }

    /// Starts storing a box, as a group of its own. `coordinates` are outermost first.
    pub fn tensor_store(&self, from: Value, map: Value, coordinates: &[Value]) {
        let (rank, list) = (coordinates.len(), operand_list(2, coordinates.len()));
        let text = format!("cp.async.bulk.tensor.{rank}d.global.shared::cta.tile.bulk_group [$1, {list}], [$0];");
        self.ordered(text, &[from, map].into_iter().chain(coordinates.iter().rev().copied()).collect::<Vec<_>>());
        self.ordered("cp.async.bulk.commit_group;", &[]);
    }

    /// Waits until all but `pending` of this thread's stores have read their shared memory.
    pub fn wait_tensor_stores(&self, pending: u32) {
        self.ordered(format!("cp.async.bulk.wait_group.read {pending};"), &[]);
    }
}
