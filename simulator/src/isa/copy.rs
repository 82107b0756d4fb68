//! `cp.async` and TMA. The bytes move at once, but stay off limits until a wait covers the copy.

use super::memory::{cache_hints, space};
use super::{Decoded, effect};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::machine::{
    Address, Context, Landing, Location, PendingRow, Register, Role, Signal, Space, Stamp, UNFINISHED, aligned,
    each_lane,
};
use crate::tensor_map::{Span, TensorMap, swizzle};

pub fn copy(decoder: &mut Decoder) -> Decoded {
    decoder.choice(&["async"])?;
    let bulk = decoder.flag("bulk");
    decoder.since(if bulk { 90 } else { 80 })?;
    match decoder.one_of(&["commit_group", "wait_group", "wait_all"]) {
        Some(name) => group(name, bulk, decoder),
        None if bulk => bulk_copy(decoder),
        None => per_thread(decoder),
    }
}

fn group(name: &str, bulk: bool, decoder: &mut Decoder) -> Decoded {
    let (commits, waits) = (name != "wait_group", name != "commit_group");
    let pending = if commits { 0 } else { decoder.immediate()? as u32 };
    let shows_stores = bulk && !decoder.flag("read");
    effect(move |context| {
        let (warp, lanes) = (&mut *context.warp, context.lanes);
        let (role, groups) =
            if bulk { (Role::BulkStore, &mut warp.bulk_groups) } else { (Role::Copy, &mut warp.copy_groups) };
        if commits {
            groups.commit(lanes);
        }
        let mut completed = [0; 32];
        for lane in each_lane(lanes).filter(|_| waits) {
            completed[lane] = groups.completed(lane, pending);
            warp.knowledge.finish(role, lane, completed[lane]);
        }
        if shows_stores { context.land_bulk_stores(|row| row.group <= completed[row.lane]) } else { Ok(()) }
    })
}

fn per_thread(decoder: &mut Decoder) -> Decoded {
    let cached_in_l1 = decoder.choice(&["ca", "cg"])? == "ca";
    ensure!((space(decoder), space(decoder)) == (Space::Shared, Space::Global), "{}", decoder.unknown());
    let has_policy = cache_hints(decoder);
    let (to, from, bytes) = (decoder.address()?, decoder.address()?, decoder.immediate()? as usize);
    ensure!(bytes == 16 || (cached_in_l1 && matches!(bytes, 4 | 8)), "this cp.async cannot copy {bytes} bytes");
    let source_size = decoder.source_if(decoder.operands_left() > usize::from(has_policy))?;
    decoder.source_if(has_policy)?;
    effect(move |context| {
        for lane in each_lane(context.lanes) {
            // A predicate in place of the size says to ignore the source.
            let read = source_size.map_or(bytes, |size| match context.word(size, lane) as usize {
                ignore if size.bits == 1 => bytes * (1 - ignore),
                size => size,
            });
            ensure!(read <= bytes, "a source size of {read} exceeds the {bytes} bytes copied");
            let mut data = [0; 16];
            if read > 0 {
                context
                    .global(1 << lane)?
                    .read(aligned(context.warp.registers.address(from, lane), bytes)?, &mut data[..read])?;
            }
            let (rank, offset) = context.locate_shared(Space::Shared, to, lane)?;
            let stamp = context.stamp(Role::Copy, context.warp.copy_groups.open(lane), 1 << lane);
            context.cluster.blocks[rank].shared.write(offset, &data[..bytes], stamp, &context.warp.knowledge)?;
        }
        Ok(())
    })
}

pub fn tensor_map(context: &mut Context, space: Space, address: Address, lane: usize) -> Result<TensorMap, Fault> {
    let mut bytes = [0; 128];
    match context.locate(space, address, lane)? {
        Location::Global(address) => context.global(1 << lane)?.read(aligned(address, 64)?, &mut bytes)?,
        Location::Param(offset) => bytes.copy_from_slice(context.param(aligned(offset, 64)?, 128)?),
        Location::Shared { .. } => return Err("a tensor map cannot be in shared memory".into()),
    }
    TensorMap::decode(&bytes)
}

/// The global side of a bulk copy, as operands.
enum GlobalSide {
    Tile { map: Address, origin: Vec<Register> },
    Plain { address: Address, bytes: Register },
}

/// The global side as one lane sees it.
struct Rows {
    spans: Vec<Option<Span>>,
    row_bytes: usize,
    swizzle_bytes: u32,
    /// What the shared address must be a multiple of.
    alignment: u32,
}

impl GlobalSide {
    fn rows(&self, context: &mut Context, lane: usize, storing: bool) -> Result<Rows, Fault> {
        let (map, origin) = match *self {
            GlobalSide::Tile { map, ref origin } => (tensor_map(context, Space::Generic, map, lane)?, origin),
            GlobalSide::Plain { address, bytes } => {
                let (address, bytes) =
                    (context.warp.registers.address(address, lane), context.word(bytes, lane) as usize);
                ensure!(bytes.is_multiple_of(16) && bytes < 1 << 20, "a bulk copy cannot move {bytes} bytes");
                let spans = vec![Some(Span { address: aligned(address, 16)?, bytes: 0..bytes })];
                return Ok(Rows { spans, row_bytes: bytes, swizzle_bytes: 0, alignment: 16 });
            }
        };
        let origin: Vec<i64> = origin.iter().map(|&register| (context.word(register, lane) as i32).into()).collect();
        let (row_bytes, swizzle_bytes) = (map.row_bytes(), map.swizzle_bytes as u32);
        ensure!(
            origin.len() == map.sizes.len(),
            "{} coordinates for a tensor map of rank {}",
            origin.len(),
            map.sizes.len()
        );
        let first_byte = origin[0] * map.element_bytes as i64;
        ensure!(first_byte % 16 == 0, "the innermost coordinate is at byte {first_byte}, not at a multiple of 16");
        ensure!(
            !storing || origin.iter().all(|&index| index >= 0),
            "a TMA store cannot start at negative coordinates {origin:?}"
        );
        ensure!(
            swizzle_bytes == 0 || row_bytes == swizzle_bytes as usize,
            "a box narrower than its swizzle is not modelled"
        );
        ensure!(map.tile.iter().product::<u64>() < 1 << 20, "the box {:?} is larger than shared memory", map.tile);
        Ok(Rows {
            spans: map.rows(&origin).collect(),
            row_bytes,
            swizzle_bytes,
            alignment: (8 * swizzle_bytes).max(128),
        })
    }
}

impl Rows {
    /// The shared offset of each piece of 16 bytes.
    fn pieces(&self, start: u32) -> Result<Vec<u32>, Fault> {
        ensure!(
            start.is_multiple_of(self.alignment),
            "misaligned: the shared address {start:#x} is not a multiple of {}",
            self.alignment
        );
        let count = (self.spans.len() * self.row_bytes / 16) as u32;
        Ok((0..count).map(|piece| swizzle(start + 16 * piece, self.swizzle_bytes)).collect())
    }
}

fn bulk_copy(decoder: &mut Decoder) -> Decoded {
    decoder.ignore(&["tensor", "tile", "cta_group::1"]);
    let rank = decoder.modifier(|name| name.strip_suffix('d')?.parse().ok());
    let (to, from, has_policy) = (space(decoder), space(decoder), cache_hints(decoder));
    let loads = decoder.choice(&["mbarrier::complete_tx::bytes", "bulk_group"])? != "bulk_group";
    let spaces_fit = matches!(
        (loads, to, from),
        (true, Space::Shared | Space::Cluster, Space::Global) | (false, Space::Global, Space::Shared)
    );
    ensure!(spaces_fit, "{}", decoder.unknown());
    let first = decoder.address_with_coordinates(if loads { 0 } else { rank.unwrap_or(0) })?;
    let second = decoder.address_with_coordinates(if loads { rank.unwrap_or(0) } else { 0 })?;
    let ((shared, _), (address, origin)) = if loads { (first, second) } else { (second, first) };
    let global = match rank {
        Some(_) => GlobalSide::Tile { map: address, origin },
        None => GlobalSide::Plain { address, bytes: decoder.source()? },
    };
    let barrier = loads.then(|| decoder.address()).transpose()?;
    let multicasts = to == Space::Cluster && decoder.flag("multicast::cluster");
    let receivers = decoder.source_if(multicasts)?;
    decoder.source_if(has_policy)?;
    effect(move |context| {
        each_lane(context.lanes).try_for_each(|lane| {
            let rows = global.rows(context, lane, !loads)?;
            let (rank, start) = context.locate_shared(if loads { to } else { from }, shared, lane)?;
            let Some(barrier) = barrier else { return store(context, lane, rows, start) };
            let (barrier_rank, barrier) = context.locate_shared(to, barrier, lane)?;
            ensure!(barrier_rank == rank, "the mbarrier is not in the same block as the destination");
            let receivers = receivers.map_or(1 << rank, |mask| context.word(mask, lane) & 0xffff);
            load(context, lane, rows, start, barrier, receivers)
        })
    })
}

fn load(context: &mut Context, lane: usize, rows: Rows, start: u32, barrier: u32, receivers: u32) -> Result<(), Fault> {
    let blocks = context.cluster.blocks.len();
    ensure!(
        receivers != 0 && receivers >> blocks == 0,
        "the multicast mask {receivers:#b} does not fit a cluster of {blocks}"
    );
    let pieces = rows.pieces(start)?;
    let mut data = vec![0; 16 * pieces.len()];
    for (row, span) in rows.spans.into_iter().enumerate() {
        if let Some(Span { address, bytes }) = span {
            context.global(1 << lane)?.read(address, &mut data[row * rows.row_bytes..][bytes])?;
        }
    }
    // A swizzle moves pieces only within their row.
    let bytes = start..start + data.len() as u32;
    for rank in each_lane(receivers) {
        let (copies, strict) = (context.signalled(rank, barrier, lane)?, context.launch.gpu.strict);
        let stamp = Stamp { agent: copies, time: UNFINISHED, ..context.now(1 << lane) };
        let (shared, knowledge) = context.shared(rank);
        let destination = shared.start_copy(bytes.clone(), stamp, knowledge, strict)?;
        for (&offset, piece) in pieces.iter().zip(data.as_chunks().0) {
            destination[(offset - start) as usize / 16] = *piece;
        }
        context.cluster.signals.push(Signal { stamp, rank, barrier, copies, landing: Landing::Bytes(bytes.clone()) });
    }
    Ok(())
}

fn store(context: &mut Context, lane: usize, rows: Rows, start: u32) -> Result<(), Fault> {
    let (pieces, group) = (rows.pieces(start)?, context.warp.bulk_groups.open(lane));
    let stamp = context.stamp(Role::BulkStore, group, 1 << lane);
    context.block().must_outlive(stamp)?;
    let row_pieces = rows.row_bytes / 16;
    for (row, span) in rows.spans.into_iter().enumerate() {
        // What falls outside the tensor is dropped, so it need not be initialised.
        let Some(Span { address, bytes }) = span else { continue };
        // A GPU stores whole pieces, even past the end of a row.
        let inside = &pieces[row * row_pieces..][..bytes.len().div_ceil(16)];
        context.global(1 << lane)?.check(address, 16 * inside.len())?;
        let (shared, knowledge) = context.shared(context.warp.rank);
        let data = shared.read_pieces(inside, stamp, knowledge)?.copied().collect::<Vec<_>>().into_flattened();
        context.warp.pending_rows.push(PendingRow { lane, group, address, data });
    }
    Ok(())
}
