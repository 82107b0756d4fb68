//! `tcgen05.mma` of one block. The product is computed at once, but is off limits until a commit covers it.

use super::accumulator::Accumulator;
use super::matrix::{Descriptor, Packing, Panel, SharedOperand, scale_values, scales_per_row};
use super::tcgen05::{next_operation, place};
use super::{Decoded, effect};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::kernel::Predicate;
use crate::machine::{Address, Context, Knowledge, Place, RUN, Register, Stamp, TensorMemory, each_lane};
use crate::numbers::{Format, Type};
use crate::ptx::Operand;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Half,
    Byte,
    Integer,
    ScaledByte,
    ScaledNibble,
}

enum Left {
    Shared(Register),
    Tensor(Address),
}

struct Product {
    kind: Kind,
    sums: Address,
    a: Left,
    b: Register,
    instruction: Register,
    /// Where A's and B's scales are, and how many a row has.
    scales: Option<([Address; 2], usize)>,
    accumulates: Predicate,
}

pub fn multiply(decoder: &mut Decoder) -> Decoded {
    let kind = decoder.modifier(|name| match name.strip_prefix("kind::")? {
        "f16" => Some((name, Kind::Half)),
        "f8f6f4" => Some((name, Kind::Byte)),
        "i8" => Some((name, Kind::Integer)),
        "mxf8f6f4" => Some((name, Kind::ScaledByte)),
        "mxf4" | "mxf4nvf4" => Some((name, Kind::ScaledNibble)),
        _ => None,
    });
    let ((name, kind), architecture) = (kind.ok_or_else(|| decoder.unknown())?, decoder.architecture);
    decoder.available(kind != Kind::Integer || (architecture.suffix == Some('a') && architecture.capability != 103))?;
    decoder.available(architecture.suffix == Some('a') || !decoder.mentions("scale_vec"))?;
    let sums = decoder.address()?;
    let a = match decoder.peek() {
        Some(Operand::Address { .. }) => Left::Tensor(decoder.address()?),
        _ => Left::Shared(decoder.source()?),
    };
    let [b, instruction] = decoder.sources()?;
    let mut scales = None;
    if matches!(kind, Kind::ScaledByte | Kind::ScaledNibble) {
        decoder.choice(&["block_scale"])?;
        let per_row = scales_per_row(name, decoder)?;
        scales = Some(([decoder.address()?, decoder.address()?], per_row));
    } else if let Some(Operand::List(masks)) = decoder.peek() {
        ensure!(masks.iter().all(|mask| matches!(mask, Operand::Number(0))), "disabled output lanes are not modelled");
        decoder.source_vector(4)?;
    }
    let product = Product { kind, sums, a, b, instruction, scales, accumulates: decoder.predicate()? };
    effect(move |context| each_lane(context.lanes).try_for_each(|lane| product.issue(context, lane)))
}

/// What the instruction descriptor says. Each pair is of A, then B.
struct Description {
    extents: [usize; 2],
    packings: [Packing; 2],
    transposed: [bool; 2],
    negated: bool,
    accumulator: Accumulator,
    scale_bytes: [usize; 2],
    scale_format: Format,
}

impl Description {
    fn decode(bits: u32, kind: Kind) -> Result<Description, Fault> {
        let field = |shift: u32, width: u32| (bits >> shift & ((1 << width) - 1)) as usize;
        let scaled = matches!(kind, Kind::ScaledByte | Kind::ScaledNibble);
        ensure!(bits & if scaled { 0x8000_004f } else { 0xe080_0047 } == 0, "it sets reserved or unmodelled bits");
        let type_of = |names: &[&str], code: usize| {
            names
                .get(code)
                .and_then(|name| Type::from_name(name))
                .ok_or(format!("the type code {code} is not modelled for this kind"))
        };
        let (inputs, outputs): (&[&str], &[&str]) = match kind {
            Kind::Half => (&["f16", "bf16"], &["f16", "f32"]),
            Kind::Byte | Kind::ScaledByte => (&["e4m3", "e5m2"], &["f16", "f32"]),
            Kind::Integer => (&["u8", "s8"], &["", "", "s32"]),
            Kind::ScaledNibble => (&["", "e2m1"], &["", "f32"]),
        };
        let (a_type, b_type) = (type_of(inputs, field(7, 3))?, type_of(inputs, field(10, 3))?);
        ensure!(kind != Kind::Half || a_type == b_type, "it mixes f16 and bf16");
        let sum_type = type_of(outputs, if scaled { 1 } else { field(4, 2) })?;
        let (m, n, transposed) = (16 * field(24, 5), 8 * field(17, 6), [field(15, 1) == 1, field(16, 1) == 1]);
        let step = if kind == Kind::Integer && n > 32 { 16 } else { 8 };
        ensure!(
            (m == 128 || (m == 64 && !scaled)) && (8..=256).contains(&n) && n.is_multiple_of(step),
            "there is no shape m{m}n{n}"
        );
        ensure!(kind != Kind::ScaledNibble || transposed == [false; 2], "4-bit operands cannot be transposed");
        Ok(Description {
            extents: [m, n],
            packings: [Packing::dense(a_type)?, Packing::dense(b_type)?],
            transposed,
            negated: field(13, 1) != field(14, 1),
            accumulator: Accumulator::new(sum_type, a_type, field(3, 1) == 1, None)?,
            scale_bytes: [field(29, 2), field(4, 2)],
            scale_format: if field(23, 1) == 1 { Format::Ue8m0 } else { Format::Ue4m3 },
        })
    }
}

impl Product {
    fn issue(&self, context: &mut Context, lane: usize) -> Result<(), Fault> {
        let bits = context.word(self.instruction, lane);
        let described = Description::decode(bits, self.kind);
        let described = described.map_err(|reason| format!("bad instruction descriptor {bits:#010x}: {reason}"))?;
        let ([m, n], stamp) = (described.extents, next_operation(context, lane));
        let mut from_shared = |side: usize, descriptor| {
            let descriptor = Descriptor::decode(context.warp.registers.get(descriptor, lane), 1)?;
            let (packing, transposed) = (described.packings[side], described.transposed[side]);
            let operand = SharedOperand { descriptor, packing, transposed, first: 0, width: described.extents[side] };
            operand.read(context, stamp)
        };
        let mut b = from_shared(1, self.b)?;
        let mut a = match self.a {
            Left::Shared(descriptor) => from_shared(0, descriptor)?,
            Left::Tensor(address) => {
                ensure!(!described.transposed[0], "an operand in tensor memory cannot be transposed");
                described.packings[0].unpack(&Tile::at(context, address, lane, stamp).read(m, 8)?, m)
            }
        };
        if described.negated {
            a.negate();
        }
        if let Some((addresses, per_row)) = self.scales {
            for (side, panel) in [&mut a, &mut b].into_iter().enumerate() {
                let tile = Tile::at(context, addresses[side], lane, stamp);
                tile.apply_scales(panel, described.scale_bytes[side], per_row, described.scale_format)?;
            }
        }
        let accumulates = context.warp.registers.lanes_where(self.accumulates) >> lane & 1 == 1;
        let mut tile = Tile::at(context, self.sums, lane, stamp);
        let mut sums = if accumulates { tile.read(m, n)? } else { vec![0; m * n] };
        // Tensor memory keeps columns together, so this is the transposed product.
        described.accumulator.add_product(&b, &a, &mut sums);
        tile.write(m, n, &sums)
    }
}

/// A matrix in tensor memory, as one MMA sees it.
struct Tile<'a> {
    memory: &'a mut TensorMemory,
    start: Place,
    stamp: Stamp,
    knowledge: &'a Knowledge,
}

impl<'a> Tile<'a> {
    fn at(context: &'a mut Context, address: Address, lane: usize, stamp: Stamp) -> Tile<'a> {
        let (start, (memory, knowledge)) = (place(context, address, lane), context.tensor_memory());
        Tile { memory, start, stamp, knowledge }
    }

    /// Where the run of that number starts. 64 rows take half of each quarter.
    fn place(&self, rows: usize, run: usize) -> Place {
        self.start.offset(run * RUN * if rows == 64 { 2 } else { 1 }, 0)
    }

    /// Gives one column after another.
    fn read(&mut self, rows: usize, columns: usize) -> Result<Vec<u32>, Fault> {
        let (runs, mut words) = (rows / RUN, vec![[0; RUN]; rows / RUN * columns]);
        for run in 0..runs {
            let cells = self.memory.read(self.place(rows, run), columns, self.stamp, self.knowledge)?;
            words.chunks_exact_mut(runs).zip(cells).for_each(|(column, cell)| column[run] = *cell);
        }
        Ok(words.into_flattened())
    }

    fn write(&mut self, rows: usize, columns: usize, words: &[u32]) -> Result<(), Fault> {
        for run in 0..rows / RUN {
            let cells = self.memory.write(self.place(rows, run), columns, self.stamp, self.knowledge)?;
            words.as_chunks().0.chunks_exact(rows / RUN).zip(cells).for_each(|(column, cell)| *cell = column[run]);
        }
        Ok(())
    }

    /// Row `x` has its scales in lane `x % 32` and column `x / 32`, and each quarter of the lanes has a copy.
    fn apply_scales(mut self, panel: &mut Panel, byte: usize, per_row: usize, format: Format) -> Result<(), Fault> {
        ensure!(byte.is_multiple_of(per_row), "{per_row} scales of a row cannot start at byte {byte}");
        let (values, words) = (scale_values(format, per_row)?, self.read(128, panel.width.div_ceil(32))?);
        ensure!(
            words.chunks(128).all(|column| column[32..] == column[..96]),
            "the quarters of tensor memory hold different scales"
        );
        panel.scale(per_row, |x, block| values[usize::from(words[x / 32 * 128 + x % 32].to_le_bytes()[byte + block])]);
        Ok(())
    }
}
