//! The matrix instructions of one warp: `mma.sync`, `ldmatrix` and `stmatrix`.

use super::matrix::{Accumulator, Packing, Panel, Sums, fragment, shape, whole_warp};
use super::memory::space;
use super::{Decoded, effect};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::machine::{Context, Register};
use crate::numbers::{Format, Type};
use std::array::from_fn;

pub fn move_matrices(loads: bool, decoder: &mut Decoder) -> Decoded {
    decoder.since(if loads { 75 } else { 90 })?;
    decoder.ignore(&["sync", "m8n8", "b16"]);
    let count =
        decoder.modifier(|name| name.strip_prefix('x')?.parse().ok().filter(|count| matches!(count, 1 | 2 | 4)));
    let (count, space, transposed) = (count.ok_or_else(|| decoder.unknown())?, space(decoder), decoder.flag("trans"));
    // The row and the column of one half of a lane's register.
    let place = move |lane: usize, half: usize| match transposed {
        true => (2 * (lane % 4) + half, lane / 4),
        false => (lane / 4, 2 * (lane % 4) + half),
    };
    if loads {
        let (registers, address) = (decoder.destination_vector(count)?, decoder.address()?);
        return effect(move |context| {
            whole_warp(context)?;
            let mut rows = [[[0; 2]; 8]; 32];
            for (lane, row) in rows[..8 * count].iter_mut().enumerate() {
                let (rank, offset) = context.locate_shared(space, address, lane)?;
                let (stamp, shared) = (context.now(), &mut context.cluster.blocks[rank].shared);
                row.as_flattened_mut().copy_from_slice(shared.read(offset, 16, stamp, &context.warp.clock)?);
            }
            for (&register, matrix) in registers.iter().zip(rows.as_chunks::<8>().0) {
                let element = |(row, column): (usize, usize)| u32::from(u16::from_le_bytes(matrix[row][column]));
                let words = from_fn(|lane| element(place(lane, 0)) | element(place(lane, 1)) << 16);
                context.warp.registers.set_words(register, context.lanes, &words);
            }
            Ok(())
        });
    }
    let (address, registers) = (decoder.address()?, decoder.source_vector(count)?);
    effect(move |context| {
        whole_warp(context)?;
        for (index, &register) in registers.iter().enumerate() {
            let mut matrix = [[[0; 2]; 8]; 8];
            for (lane, half) in (0..32).flat_map(|lane| [(lane, 0), (lane, 1)]) {
                let (row, column) = place(lane, half);
                matrix[row][column] = ((context.word(register, lane) >> (16 * half)) as u16).to_le_bytes();
            }
            for (row, data) in matrix.iter().enumerate() {
                context.store(context.locate(space, address, 8 * index + row)?, data.as_flattened())?;
            }
        }
        Ok(())
    })
}

pub fn multiply(decoder: &mut Decoder) -> Decoded {
    decoder.ignore(&["sync", "row", "col"]);
    let [m, n, k] = decoder.modifier(shape).ok_or_else(|| decoder.unknown())?;
    let kind = decoder.one_of(&["kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"]);
    let (sum_type, a_type, b_type) = (decoder.ty()?, decoder.ty()?, decoder.ty()?);
    let [a_packing, b_packing] = [Packing::dense(a_type)?, Packing::dense(b_type)?]
        .map(|packing| if kind.is_some_and(|kind| kind.ends_with("f8f6f4")) { packing.in_bytes() } else { packing });
    let words = k / a_packing.per_word();
    let fits = n == 8 && matches!((m, words), (8, 4) | (16, 4 | 8)) && a_packing.bits == b_packing.bits;
    ensure!(fits && (m == 16 || sum_type == Type::S32) && decoder.ty()? == sum_type, "{}", decoder.unknown());
    match (kind, a_type.format()) {
        (Some(_), _) | (_, Some(Format::E2m1)) => decoder.specific_to(120..130)?,
        (_, Some(Format::E4m3 | Format::E5m2)) => decoder.since(89)?,
        (_, Some(Format::F16)) if words == 4 => decoder.since(75)?,
        _ => decoder.since(if m == 8 { 75 } else { 80 })?,
    }
    let accumulator = Accumulator::new(sum_type, a_type, decoder.flag("satfinite"), None)?;
    let on_sm89 = Accumulator::new(sum_type, a_type, false, Some(16))?;
    let count = Sums::register_count(m, n, accumulator);
    let sums = |registers| Sums { registers, rows: m, columns: n, accumulator };
    let d = sums(decoder.destination_vector(count)?);
    let (a, b) = (decoder.source_vector(m * words / 32)?, decoder.source_vector(words / 4)?);
    let c = sums(decoder.source_vector(count)?);
    let scales = decoder.flag("block_scale").then(|| block_scales(k, decoder)).transpose()?;
    effect(move |context| {
        whole_warp(context)?;
        let (mut a, mut b) = (fragment(context, &a, a_packing, m), fragment(context, &b, b_packing, n));
        if let Some([a_scales, b_scales]) = &scales {
            a_scales.apply(context, &mut a, |row, thread| 4 * (row % 8) + 2 * thread + row / 8)?;
            b_scales.apply(context, &mut b, |column, thread| 4 * column + thread)?;
        }
        let is_short = context.launch.gpu.capability == 89 && matches!(on_sm89, Accumulator::Short { .. });
        let mut sums = c.gather(context);
        (if is_short { on_sm89 } else { accumulator }).add_product(&a, &b, &mut sums);
        d.scatter(context, &sums);
        Ok(())
    })
}

/// The scales of one operand of a block-scaled MMA.
struct Scales {
    word: Register,
    /// Which byte and which thread of a quad supply them.
    selectors: Vec<Register>,
    per_row: usize,
    values: &'static [f32],
}

fn block_scales(k: usize, decoder: &mut Decoder) -> Result<[Scales; 2], Fault> {
    let per_row = super::tcgen05_mma::scales_per_row(decoder).unwrap_or(k / 32);
    ensure!(per_row > 0, "{}", decoder.unknown());
    let values = if decoder.choice(&["ue8m0", "ue4m3"])? == "ue8m0" { Format::Ue8m0 } else { Format::Ue4m3 };
    let values = Type::float(values).values();
    let mut scales =
        || Ok::<_, Fault>(Scales { word: decoder.source()?, selectors: decoder.source_vector(2)?, per_row, values });
    Ok([scales()?, scales()?])
}

impl Scales {
    fn apply(&self, context: &Context, panel: &mut Panel, supplier: fn(usize, usize) -> usize) -> Result<(), Fault> {
        let (byte, thread) =
            (context.uniform(self.selectors[0])? as usize, context.uniform(self.selectors[1])? as usize);
        ensure!(
            byte < 4 && byte.is_multiple_of(self.per_row) && thread < 32 / panel.width,
            "the scale selectors {{{byte}, {thread}}} are out of range"
        );
        let (words, block) = (context.warp.registers.words(self.word), panel.depth() / self.per_row);
        panel.scale(|x, k| self.values[usize::from(words[supplier(x, thread)].to_le_bytes()[byte + k / block])]);
        Ok(())
    }
}
