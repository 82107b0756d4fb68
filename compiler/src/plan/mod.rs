//! The plan: Tile IR with every value placed, and with loads and dots split into their asynchronous halves.
//!
//! A [`Draft`] is one sequential program, enough to judge a schedule by. Slicing it into roles gives the [`Plan`].

mod ahead;
mod build;
mod channels;
mod columns;
mod infer;
mod lag;
mod loads;
mod memory;
mod overlap;
mod prefetch;
mod products;
mod rare;
mod registers;
mod roles;
mod scalars;
mod scales;
mod steps;
mod stores;
mod turns;
mod warm;

use crate::layout::{Conversion, Layout, SharedLayout};
use crate::schedule::{Cluster, Refusal, Schedule, Structure};
use crate::tile::{Facts, Unit};
pub use columns::Columns;
pub use loads::{Load, judge, piece_rows};
pub use memory::{Memory, Slots};
pub use prefetch::phases;
pub use registers::RegisterBudget;
use std::fmt;
pub use stores::staging_layout;
use warploom_dsl::ir::{self, Kernel, Window};
use warploom_dsl::ssa::{self, Operation};
use warploom_targets::{Scales, Target};
use warploom_types::Element;

/// What a thread copies at once, and what a streamed window has to be aligned to.
const COPY_BYTES: u32 = 16;

pub type Program = ssa::Program<Op, Type>;
pub type Block = ssa::Block<Op>;
pub type Inst = ssa::Inst<Op>;
type Builder = ssa::Builder<Op, Type>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type {
    pub element: Element,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Registers(Layout),
    /// A slot of a ring, or scratch.
    Shared(SharedLayout),
    /// The accumulator of a product that has started: a token that only a wait turns into values.
    InFlight(Layout),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    /// Stays within each thread, but for `Reduce`, which folds registers and lanes and leaves one element a warp.
    Tile(ir::Op),
    /// A carried tile times a broadcast factor, which is often all ones.
    Rescale,
    /// Whether this warp holds a true element of any operand: a scalar that differs from warp to warp.
    Vote,
    Convert(Conversion),
    /// A reshape, slice, concatenation or prefix sum, through shared memory.
    Exchange(ir::Op),
    /// A store that each warp hands to the copy engine, piece by piece.
    StagedStore(Window),
    /// Brings a window into the cache.
    Warm(Window),
    /// Shared memory to registers.
    Read,
    /// Registers to shared memory.
    Write,
    /// A load through a channel. Slicing turns it into `Fill` and `Await`.
    Stream(usize),
    /// Takes a free slot and starts the copy. Operands: the coordinates, and then a guard if threads copy.
    Fill(usize),
    /// The first half of a `Fill` that goes through registers, with the same operands. Gives the tile.
    Fetch(usize),
    /// Its second half. Operands: the tile and the guard.
    Deposit(usize),
    Await(usize),
    /// Frees a slot. `NoSlot` is passed over.
    Release(usize),
    NoSlot,
    CommitCopies,
    WaitCopies {
        pending: u32,
    },
    /// Among the computing warps.
    Barrier,
    /// `a, b` and perhaps an accumulator, in registers or in flight; then any block scales, in registers.
    Start(usize),
    /// Makes a tile the accumulator of a product.
    Enter(usize),
    /// Waits until at most `pending` products are unfinished, and lands its operand if it has one.
    Wait {
        product: usize,
        pending: u32,
    },
    /// Warpgroups start their products in rotation, so that one computes while another multiplies.
    TakeTurn,
    PassTurn,
}

/// One dot of the source.
#[derive(Clone, Debug)]
pub struct Product {
    pub unit: Unit,
    /// As they are stored, where 4-bit operands are bytes.
    pub a: ir::Type,
    pub b: ir::Type,
    /// What the unit takes them for.
    pub elements: [Element; 2],
    pub scales: Option<Scales>,
    /// Whether each operand lies transposed in shared memory.
    pub transposed: [bool; 2],
    pub a_in_registers: bool,
    pub accumulator: Layout,
}

/// One streamed load of the source.
#[derive(Clone, Debug)]
pub struct Channel {
    pub load: Load,
    pub layout: SharedLayout,
    /// Whether it is beyond a copy engine, or beyond a role that knows only scalars.
    pub needs_threads: bool,
    /// Whether the blocks of a cluster read the same tile, so that each loads a part for all.
    pub multicast: bool,
    pub ring: usize,
    pub share: Share,
}

/// A channel's part of its slot. The two operands of a product share a slot and its barriers, as do tiles that are read into
/// registers one after another.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub offset: u32,
    pub is_last: bool,
    /// Of all the tiles in the slot.
    pub filled_bytes: u32,
}

impl Channel {
    /// Which thread copies what, where threads copy.
    pub fn copy_layout(&self, warps: u32) -> Layout {
        Layout::with_run(&self.load.shape, warps, COPY_BYTES / self.layout.element_bytes)
    }
}

/// Slots that are filled and freed in order. Channels that are never open together share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring {
    pub slot_bytes: u32,
    pub multicast: bool,
    pub in_loop: bool,
}

/// A kernel ready for a target, with what is known of it.
pub struct Source<'a> {
    pub kernel: Kernel,
    pub target: &'a Target,
    pub facts: Facts,
}

impl<'a> Source<'a> {
    pub fn new(kernel: Kernel, target: &'a Target) -> Self {
        let kernel = crate::tile::prepare(kernel, target);
        Self { facts: Facts::of(&kernel), kernel, target }
    }
}

#[derive(Clone)]
pub struct Draft {
    /// Every product is awaited at once.
    pub sequential: Program,
    /// The same with products overlapped, if the schedule asks.
    pub program: Program,
    pub products: Vec<Product>,
    pub channels: Vec<Channel>,
    pub rings: Vec<Ring>,
    pub registers: u32,
    pub needs: memory::Needs,
}

impl Draft {
    pub fn new(source: &Source, structure: Structure) -> Result<Self, Refusal> {
        let products = products::choose(source, structure.warps)?;
        let mut channels = channels::choose(source, structure)?;
        let places = infer::places(source, &products, &channels, structure.warps);
        let mut sequential = rare::apply(build::program(source, &places, structure.streaming), structure.warps);
        warm::apply(source, &mut sequential);
        let rings = channels::scope(&mut sequential, &mut channels, source.target);
        // Threads fetch a step's tiles together, so none of them can be wanted a step late.
        let may_lag = channels::engine_copies(source.target, channels.values());
        let (products, channels): (Vec<Product>, _) =
            (products.into_values().collect(), channels.into_values().collect());
        let program =
            if structure.overlap { overlap::apply(&sequential, &products, may_lag)? } else { sequential.clone() };
        let (registers, needs) =
            (registers::peak(&program, &products, source.target), memory::Needs::of(&program, &products));
        Ok(Self { sequential, program, products, channels, rings, registers, needs })
    }

    /// Whether a role of its own does the loads.
    pub fn has_producer(&self, target: &Target) -> bool {
        !self.channels.is_empty() && channels::engine_copies(target, &self.channels)
    }

    /// Threads that copy need one more slot for overlap than a producer, which can wait for it to come free.
    pub fn least_depth(&self, target: &Target, overlap: bool) -> u32 {
        match overlap {
            true if self.has_producer(target) || self.channels.is_empty() => 2,
            true => 3,
            false => 1,
        }
    }

    /// Shares out the SM as `schedule` asks.
    pub fn fit(&self, target: &Target, schedule: &Schedule) -> Result<(Memory, RegisterBudget), Refusal> {
        let least = self.least_depth(target, schedule.overlap);
        if schedule.depth < least {
            return Err(
                format!("overlap holds one slot while it waits for the next, and so needs a depth of {least}").into()
            );
        }
        if schedule.turns && (schedule.warps < 8 || !self.products.iter().any(|product| product.unit.is_asynchronous()))
        {
            return Err("turns need two warpgroups with asynchronous dots".into());
        }
        let registers = RegisterBudget::new(self, target, schedule)?;
        Ok((Memory::new(self, target, schedule)?, registers))
    }
}

pub struct Plan<'a> {
    pub source: &'a Source<'a>,
    pub draft: &'a Draft,
    pub schedule: Schedule,
    pub memory: Memory,
    pub registers: RegisterBudget,
    pub compute: Program,
    /// Run by one thread of an extra warpgroup.
    pub producer: Option<Program>,
}

impl<'a> Plan<'a> {
    pub fn new(source: &'a Source<'a>, draft: &'a Draft, schedule: Schedule) -> Result<Self, Refusal> {
        let (memory, registers) = draft.fit(source.target, &schedule)?;
        let producer = draft.has_producer(source.target).then(|| roles::producer(&draft.program));
        let compute = match producer {
            Some(_) => roles::consumer(&draft.program),
            None => prefetch::apply(source, draft, &schedule),
        };
        let compute = if schedule.turns { turns::apply(compute, &draft.products) } else { compute };
        let compute = scalars::apply(source, &draft.products, compute);
        let looks_ahead = producer.is_some() && schedule.depth > 1;
        let compute = if looks_ahead { ahead::apply(&compute, &draft.products) } else { compute };
        debug_assert_eq!(producer.iter().chain([&compute]).try_for_each(verify), Ok(()));
        Ok(Self { source, draft, schedule, memory, registers, compute, producer })
    }

    /// Whether warps read slots on their own. An asynchronous unit reads for a whole warpgroup.
    pub fn warps_read_slots(&self) -> bool {
        self.warps_read_any(|_| true)
    }

    /// The same for one slot. One that a loop hands on is taken to be read if any like it is.
    pub fn warps_read(&self, slot: ssa::Value) -> bool {
        self.warps_read_any(|read| self.compute.type_of(read) == self.compute.type_of(slot))
    }

    fn warps_read_any(&self, counts: impl Fn(ssa::Value) -> bool) -> bool {
        let mut read = self.draft.products.iter().any(|product| !product.unit.is_asynchronous());
        self.compute.body.walk(&mut |inst| read |= inst.op() == Some(&Op::Read) && counts(inst.args[0]));
        read
    }

    pub fn cluster_blocks(&self) -> u32 {
        if self.schedule.cluster == Cluster::Off { 1 } else { Cluster::BLOCKS }
    }
}

/// Checks scopes, and that each operation finds its operands in the kind of place that it reads.
fn verify(program: &Program) -> Result<(), Vec<String>> {
    program.verify(|op, inst| {
        let places: Vec<&Place> = inst.args.iter().map(|&arg| &program.type_of(arg).place).collect();
        let sound = match op {
            Op::Stream(_) => false,
            Op::Read | Op::Release(_) => matches!(places[0], Place::Shared(_)),
            Op::Start(_) => matches!(places[1], Place::Shared(_)),
            Op::Wait { .. } => places.iter().all(|place| matches!(place, Place::InFlight(_))),
            Op::Tile(op) if infer::is_elementwise(op) => {
                places.iter().all(|&place| *place == program.type_of(inst.results[0]).place)
            }
            _ => places.iter().all(|place| matches!(place, Place::Registers(_))),
        };
        if sound { Ok(()) } else { Err(format!("cannot take {places:?}")) }
    })
}

impl Operation for Op {
    fn has_effect(&self) -> bool {
        match self {
            Self::Tile(op) => op.has_effect(),
            Self::Rescale
            | Self::Vote
            | Self::Convert(_)
            | Self::Exchange(_)
            | Self::Read
            | Self::Write
            | Self::NoSlot
            | Self::Enter(_) => false,
            _ => true,
        }
    }
}

impl Type {
    /// The layout of a value that is, or will land, in registers.
    pub fn layout(&self) -> &Layout {
        match &self.place {
            Place::Registers(layout) | Place::InFlight(layout) => layout,
            Place::Shared(_) => panic!("a tile in shared memory has no register layout"),
        }
    }

    pub fn shared(&self) -> Option<&SharedLayout> {
        if let Place::Shared(layout) = &self.place { Some(layout) } else { None }
    }

    pub fn is_scalar(&self) -> bool {
        matches!(&self.place, Place::Registers(layout) if layout.shape.is_empty())
    }
}

/// What an element takes up in shared memory, where 4-bit types lie unpacked.
pub fn stored_bytes(element: Element) -> u32 {
    element.bits().div_ceil(8)
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.element)?;
        match &self.place {
            _ if self.is_scalar() => Ok(()),
            Place::Registers(layout) => write!(f, "{:?}<{layout}>", layout.shape),
            Place::InFlight(layout) => write!(f, "{:?}<in flight>", layout.shape),
            Place::Shared(layout) => write!(f, "{:?}<shared {}>", layout.shape, layout.panel_bytes),
        }
    }
}
