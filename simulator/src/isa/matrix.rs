//! What the matrix instructions share: operands as rows of floats, fragments, and shared-memory descriptors.

use super::accumulator::Accumulator;
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::machine::{Context, Register, Stamp};
use crate::numbers::{Format, Type};
use crate::tensor_map::swizzle;

/// An operand with k as its outer axis: element (x, k) is at `k * width + x`, where x is m or n.
pub struct Panel {
    pub values: Vec<f32>,
    pub width: usize,
    /// Of the format that the values came in.
    pub least_normal: f32,
}

impl Panel {
    pub fn depth(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn negate(&mut self) {
        self.values.iter_mut().for_each(|value| *value = -*value);
    }

    /// Cuts k into `blocks`, and multiplies each element by `factor(x, block)`.
    pub fn scale(&mut self, blocks: usize, factor: impl Fn(usize, usize) -> f32) {
        let block_values = self.values.len() / blocks;
        for (block, rows) in self.values.chunks_mut(block_values).enumerate() {
            let factors: Vec<f32> = (0..self.width).map(|x| factor(x, block)).collect();
            for row in rows.chunks_mut(self.width) {
                row.iter_mut().zip(&factors).for_each(|(value, factor)| *value *= factor);
            }
        }
    }
}

/// How the elements of an operand are packed in words.
#[derive(Clone, Copy)]
pub struct Packing {
    values: &'static [f32],
    least_normal: f32,
    pub bits: usize,
    /// Where in its field an element starts.
    shift: usize,
}

impl Packing {
    pub fn dense(ty: Type) -> Result<Packing, Fault> {
        ensure!((4..=16).contains(&ty.bits), "the simulator has no MMA on elements of {} bits", ty.bits);
        let least_normal = ty.format().map_or(1.0, Format::smallest_normal) as f32;
        Ok(Packing { values: ty.values(), least_normal, bits: ty.bits as usize, shift: 0 })
    }

    /// For `mma.sync` of the 8-bit kinds, where an e2m1 takes the middle of a byte.
    pub fn in_bytes(self) -> Packing {
        Packing { bits: 8, shift: 8usize.saturating_sub(self.bits) / 2, ..self }
    }

    pub fn per_word(self) -> usize {
        32 / self.bits
    }

    #[inline]
    fn element(self, word: u32, index: usize) -> f32 {
        self.values[word as usize >> (index * self.bits + self.shift) & (self.values.len() - 1)]
    }

    /// From rows of `width` words, each of which holds neighbours along k.
    pub fn unpack(self, words: &[u32], width: usize) -> Panel {
        let mut values = Vec::with_capacity(words.len() * self.per_word());
        for row in words.chunks_exact(width) {
            (0..self.per_word()).for_each(|index| values.extend(row.iter().map(|&word| self.element(word, index))));
        }
        Panel { values, width, least_normal: self.least_normal }
    }

    /// From words that hold neighbours along m or n.
    fn unpack_transposed(self, words: &[u32], width: usize) -> Panel {
        let mut values = vec![0.0; words.len() * self.per_word()];
        for index in 0..self.per_word() {
            let elements = values.chunks_exact_mut(self.per_word()).zip(words);
            elements.for_each(|(elements, &word)| elements[index] = self.element(word, index));
        }
        Panel { values, width, least_normal: self.least_normal }
    }
}

/// Gathers an A fragment of 8 or 16 rows, or a B fragment, which is laid out as an A of 8 rows.
pub fn fragment(context: &Context, registers: &[Register], packing: Packing, rows: usize) -> Panel {
    let (halves, mut words) = (rows / 8, [[0; 8]; 16]);
    for (index, &register) in registers.iter().enumerate() {
        let lanes = context.warp.registers.words(register);
        for thread in 0..4 {
            let octet = (4 * (index / halves) + thread) * halves + index % halves;
            words[octet] = std::array::from_fn(|row| lanes[4 * row + thread]);
        }
    }
    packing.unpack(words[..4 * registers.len()].as_flattened(), rows)
}

/// How many scales a row has in one block-scaled MMA of this kind.
pub fn scales_per_row(kind: &str, decoder: &mut Decoder) -> Result<usize, Fault> {
    let named = decoder.one_of(&["scale_vec::1X", "scale_vec::2X", "scale_vec::4X", "block16", "block32"]);
    Ok(match (kind, named) {
        ("kind::mxf8f6f4", None | Some("scale_vec::1X" | "block32")) => 1,
        ("kind::mxf4", None) | ("kind::mxf4" | "kind::mxf4nvf4", Some("scale_vec::2X" | "block32")) => 2,
        ("kind::mxf4nvf4", Some("scale_vec::4X" | "block16")) => 4,
        _ => return Err(format!("`.{kind}` does not go with this size of block")),
    })
}

/// The value of each byte as a scale.
pub fn scale_values(format: Format, per_row: usize) -> Result<&'static [f32], Fault> {
    ensure!(format == Format::Ue8m0 || per_row == 4, "ue4m3 scales need blocks of 16");
    Ok(Type::float(format).values())
}

/// Where a wgmma or tcgen05 operand lies in shared memory.
#[derive(Clone, Copy)]
pub struct Descriptor {
    start: u32,
    leading: u32,
    stride: u32,
    /// The swizzle span in bytes, or 0.
    span: u32,
}

impl Descriptor {
    /// `version` is 0 for wgmma and 1 for tcgen05.
    pub fn decode(bits: u64, version: u64) -> Result<Descriptor, Fault> {
        const RESERVED: u64 = 0b11 << 14 | 0b11 << 30 | 0x3ff << 52;
        let field = |shift: u32| ((bits >> shift & 0x3fff) << 4) as u32;
        let span = [0, 128, 64, 32][(bits >> 62) as usize];
        ensure!(bits & RESERVED == 0, "bad descriptor {bits:#018x}: it sets reserved or unmodelled bits");
        ensure!(bits >> 46 & 7 == version, "bad descriptor {bits:#018x}: bits 46 to 48 must hold {version}");
        ensure!(span == 0 || bits >> 49 & 7 == 0, "bad descriptor {bits:#018x}: a base offset is not modelled");
        Ok(Descriptor { start: field(0), leading: field(16), stride: field(32), span })
    }

    /// The 16 bytes of row `x` that begin at `byte` of k.
    #[inline]
    pub fn k_major(self, x: u32, byte: u32) -> u32 {
        let within = match self.span {
            0 => x % 8 * 16 + byte / 16 * self.leading,
            span => x % 8 * span + byte,
        };
        swizzle(self.start + x / 8 * self.stride + within, self.span)
    }

    /// The 16 bytes of row `k` that begin at `byte` of m or n.
    #[inline]
    fn mn_major(self, k: u32, byte: u32) -> u32 {
        let offset = match self.span {
            0 => byte / 16 * self.stride + k % 8 * 16 + k / 8 * self.leading,
            span => (byte & (span - 1)) + (byte >> span.ilog2()) * self.leading + k % 8 * span + k / 8 * self.stride,
        };
        swizzle(self.start + offset, self.span)
    }
}

/// Rows `first..first + width` of m or n, by 32 bytes of k.
pub struct SharedOperand {
    pub descriptor: Descriptor,
    pub packing: Packing,
    pub transposed: bool,
    pub first: usize,
    pub width: usize,
}

impl SharedOperand {
    pub fn read(self, context: &mut Context, stamp: Stamp) -> Result<Panel, Fault> {
        let SharedOperand { descriptor, packing, transposed, first, width } = self;
        let (shared, knowledge) = context.shared(context.warp.rank);
        let (mut offsets, mut words) = (Vec::with_capacity(2 * width), vec![0; 8 * width]);
        let word = |piece: &[u8; 16], index: usize| u32::from_le_bytes(piece.as_chunks().0[index]);
        if !transposed {
            for x in first as u32..(first + width) as u32 {
                offsets.extend([descriptor.k_major(x, 0), descriptor.k_major(x, 16)]);
            }
            for (number, piece) in shared.read_pieces(&offsets, stamp, knowledge)?.enumerate() {
                (0..4).for_each(|index| words[(number % 2 * 4 + index) * width + number / 2] = word(piece, index));
            }
            return Ok(packing.unpack(&words, width));
        }
        let (per_piece, depth) = (4 * packing.per_word(), 8 * packing.per_word());
        ensure!(width.is_multiple_of(per_piece), "a transposed operand of this type is a multiple of {per_piece} wide");
        for x in (first..first + width).step_by(per_piece) {
            offsets.extend((0..depth).map(|k| descriptor.mn_major(k as u32, (x * packing.bits / 8) as u32)));
        }
        let (mut pieces, per_row) = (shared.read_pieces(&offsets, stamp, knowledge)?, width / per_piece);
        for column in 0..per_row {
            for (row, piece) in words.as_chunks_mut::<4>().0.chunks_exact_mut(per_row).zip(&mut pieces) {
                row[column] = std::array::from_fn(|index| word(piece, index));
            }
        }
        Ok(packing.unpack_transposed(&words, width))
    }
}

/// The accumulator registers of `mma.sync` or of one warp of a wgmma.
pub struct Sums {
    pub registers: Vec<Register>,
    pub rows: usize,
    pub columns: usize,
    pub accumulator: Accumulator,
}

impl Sums {
    pub fn register_count(rows: usize, columns: usize, accumulator: Accumulator) -> usize {
        rows * columns / if accumulator == Accumulator::F16 { 64 } else { 32 }
    }

    /// The registers of each 8 by 8 tile, and the number of its first row among all rows of 8 sums.
    fn tiles(&self) -> impl Iterator<Item = (&[Register], usize)> {
        let (count, halves) = (if self.accumulator == Accumulator::F16 { 1 } else { 2 }, self.rows / 8);
        let first = move |tile: usize| (tile & (halves - 1)) * self.columns + (tile >> (halves - 1));
        self.registers.chunks_exact(count).zip((0..).map(first))
    }

    pub fn gather(&self, context: &Context) -> Vec<u32> {
        let (mut sums, registers) = (vec![[0; 8]; self.rows * self.columns / 8], &context.warp.registers);
        for (tile, first) in self.tiles() {
            let even = registers.words(tile[0]);
            let odd = tile.get(1).map_or_else(|| even.map(|pair| pair >> 16), |&odd| *registers.words(odd));
            for row in 0..8 {
                let sum = |column: usize| [even, &odd][column % 2][4 * row + column / 2];
                sums[first + row * (self.columns / 8)] = std::array::from_fn(sum);
            }
        }
        sums.into_flattened()
    }

    pub fn scatter(&self, context: &mut Context, sums: &[u32]) {
        let (rows, registers) = (sums.as_chunks::<8>().0, &mut context.warp.registers);
        for (tile, first) in self.tiles() {
            let (mut even, mut odd) = ([0; 32], [0; 32]);
            for row in 0..8 {
                for (thread, pair) in rows[first + row * (self.columns / 8)].as_chunks().0.iter().enumerate() {
                    [even[4 * row + thread], odd[4 * row + thread]] = *pair;
                }
            }
            match tile.get(1) {
                Some(&register) => registers.set_words(register, context.lanes, &odd),
                None => even.iter_mut().zip(odd).for_each(|(pair, high)| *pair |= high << 16),
            }
            registers.set_words(tile[0], context.lanes, &even);
        }
    }
}

/// Reads `m16n8k16` and the like.
pub fn shape(name: &str) -> Option<[usize; 3]> {
    let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}

pub fn whole_warp(context: &Context) -> Result<(), Fault> {
    ensure!(
        context.lanes == crate::machine::ALL_LANES,
        "a matrix instruction needs all 32 lanes, and some have exited"
    );
    Ok(())
}
