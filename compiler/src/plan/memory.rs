//! Allocates shared and tensor memory.

use super::channels::SLOT_ALIGNMENT;
use super::columns::{Columns, share_columns};
use super::{Block, Draft, Inst, Op, Product, Program, staging_layout, stored_bytes};
use crate::layout::{Conversion, WARPS_PER_GROUP};
use crate::schedule::{Refusal, Schedule};
use rustc_hash::FxHashMap;
use std::ops::RangeInclusive;
use warploom_dsl::ssa::{Kind, Value};
use warploom_targets::Target;

const MOST_STAGING_DEPTH: u32 = 4;

/// What a program needs whatever the depth of its rings.
#[derive(Clone)]
pub struct Needs {
    /// Offsets under the results of the operations that use scratch.
    pub scratch: FxHashMap<Value, u32>,
    pub scratch_bytes: u32,
    staging_slot_bytes: u32,
    /// For each product.
    pub columns: Vec<Columns>,
    pub columns_per_group: u32,
}

impl Needs {
    pub fn of(program: &Program, products: &[Product]) -> Self {
        let mut buffers = Vec::new();
        find_buffers(program, &program.body, &mut 0, &mut buffers);
        let (scratch, scratch_bytes) = place(&buffers);
        let mut staging_slot_bytes = 0;
        program.body.walk(&mut |inst| {
            if let (Some(Op::StagedStore(window)), Some(&tile)) = (inst.op(), inst.args.last()) {
                let bytes = staging_layout(window, program.type_of(tile)).map_or(0, |(_, shared)| shared.bytes());
                staging_slot_bytes = bytes.next_multiple_of(SLOT_ALIGNMENT).max(staging_slot_bytes);
            }
        });
        let (columns, columns_per_group) = share_columns(program, products);
        Self { scratch, scratch_bytes, staging_slot_bytes, columns, columns_per_group }
    }
}

struct Buffer {
    value: Value,
    bytes: u32,
    /// In positions of the instructions, nested ones counted.
    live: RangeInclusive<u32>,
}

fn scratch_bytes(program: &Program, inst: &Inst) -> Option<u32> {
    let bytes = |&value: &Value| {
        let ty = program.type_of(value);
        ty.shared().map_or_else(
            || ty.layout().shape.iter().product::<u32>() * stored_bytes(ty.element),
            |shared| shared.bytes(),
        )
    };
    let uses_scratch = matches!(inst.op()?, Op::Write | Op::Exchange(_) | Op::Convert(Conversion::Shared));
    uses_scratch
        .then(|| inst.args.iter().chain(&inst.results).map(bytes).max().unwrap_or(0).next_multiple_of(SLOT_ALIGNMENT))
}

fn find_buffers(program: &Program, block: &Block, position: &mut u32, buffers: &mut Vec<Buffer>) {
    for inst in &block.insts {
        *position += 1;
        let (start, earlier) = (*position, buffers.len());
        inst.blocks().iter().for_each(|inner| find_buffers(program, inner, position, buffers));
        // A product reads its operands until its wait, and a loop until its end.
        let end = *position + u32::from(matches!(inst.kind, Kind::Op(Op::Start(_)) | Kind::For(_)));
        let uses = if earlier > 0 { inst.uses() } else { Vec::new() };
        for buffer in buffers[..earlier].iter_mut().filter(|buffer| program.type_of(buffer.value).shared().is_some()) {
            if uses.contains(&buffer.value) {
                buffer.live = *buffer.live.start()..=end;
            }
        }
        buffers.extend(scratch_bytes(program, inst).map(|bytes| Buffer {
            value: inst.results[0],
            bytes,
            live: start..=start,
        }));
    }
}

/// Puts each buffer at the lowest offset where it meets none that is live with it.
fn place(buffers: &[Buffer]) -> (FxHashMap<Value, u32>, u32) {
    let (mut offsets, mut total) = (FxHashMap::default(), 0);
    for (at, buffer) in buffers.iter().enumerate() {
        let live = buffers[..at].iter().filter(|earlier| earlier.live.contains(buffer.live.start()));
        let mut taken: Vec<(u32, u32)> = live.map(|earlier| (offsets[&earlier.value], earlier.bytes)).collect();
        taken.sort_unstable();
        let offset = taken
            .iter()
            .fold(0, |free, &(start, bytes)| if free + buffer.bytes <= start { free } else { free.max(start + bytes) });
        offsets.insert(buffer.value, offset);
        total = total.max(offset + buffer.bytes);
    }
    (offsets, total)
}

/// Slots of one size, end to end.
#[derive(Clone, Copy, Debug)]
pub struct Slots {
    pub offset: u32,
    pub bytes: u32,
    pub depth: u32,
}

/// Offsets into the block's shared memory.
#[derive(Clone, Debug)]
pub struct Memory {
    pub rings: Vec<Slots>,
    /// The first warp's; those of the others follow.
    pub staging: Slots,
    pub scratch: u32,
    /// For each ring, a "full" barrier for every slot and then an "empty" one.
    pub ring_barriers: Vec<u32>,
    /// For each warpgroup, the barriers that tell of finished products in tensor memory; then that memory's address.
    pub product_barriers: u32,
    pub tensor_columns: u32,
    pub bytes: u32,
}

impl Memory {
    pub const BARRIER_BYTES: u32 = 8;
    pub const PRODUCT_BARRIERS: u32 = 8;

    pub(super) fn new(draft: &Draft, target: &Target, schedule: &Schedule) -> Result<Self, Refusal> {
        // The driver keeps this much of an SM's shared memory for each resident block.
        let reserved = target.shared_bytes_per_sm - target.shared_bytes_per_block;
        let limit = target.shared_bytes_per_sm / schedule.blocks_per_sm - reserved;
        let mut memory = Self::with_staging(draft, target, schedule, 1);
        if memory.bytes > limit {
            return Err(
                format!("it takes {} bytes of shared memory, and a block may have {limit}", memory.bytes).into()
            );
        }
        if memory.tensor_columns * schedule.blocks_per_sm > target.tensor_memory_columns {
            let (needed, limit) = (memory.tensor_columns, target.tensor_memory_columns / schedule.blocks_per_sm);
            return Err(format!("it takes {needed} columns of tensor memory, and a block may have {limit}").into());
        }
        if let Some(spare) = (limit - memory.bytes).checked_div(memory.staging.bytes * schedule.warps) {
            memory = Self::with_staging(draft, target, schedule, (1 + spare).min(MOST_STAGING_DEPTH));
        }
        Ok(memory)
    }

    fn with_staging(draft: &Draft, target: &Target, schedule: &Schedule, staging_depth: u32) -> Self {
        let mut end = 0;
        let mut take = |bytes: u32| {
            end += bytes;
            end - bytes
        };
        let mut slots = |bytes, depth, copies| Slots { offset: take(bytes * depth * copies), bytes, depth };
        let depth =
            |in_loop| if in_loop { super::prefetch::loop_slots(target, schedule) } else { schedule.outer_depth };
        let rings: Vec<Slots> = draft.rings.iter().map(|ring| slots(ring.slot_bytes, depth(ring.in_loop), 1)).collect();
        let staging = slots(draft.needs.staging_slot_bytes, staging_depth, schedule.warps);
        let scratch = take(draft.needs.scratch_bytes);
        let signalled = rings.iter().filter(|_| draft.has_producer(target));
        let ring_barriers = signalled.map(|ring| take(2 * ring.depth * Self::BARRIER_BYTES)).collect();
        let groups = schedule.warps / WARPS_PER_GROUP;
        let tensor_columns = if draft.needs.columns_per_group > 0 {
            (groups * draft.needs.columns_per_group).next_power_of_two()
        } else {
            0
        };
        let product_barriers =
            take(if tensor_columns > 0 { (groups * Self::PRODUCT_BARRIERS + 1) * Self::BARRIER_BYTES } else { 0 });
        Self { rings, staging, scratch, ring_barriers, product_barriers, tensor_columns, bytes: end }
    }
}
