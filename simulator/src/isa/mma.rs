//! `mma.sync`, the matrix product of one warp.

use super::accumulator::Accumulator;
use super::matrix::{Packing, Panel, Sums, fragment, scale_values, scales_per_row, shape, whole_warp};
use super::{Decoded, effect};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::machine::{Context, Register};
use crate::numbers::{Format, Type};

pub fn multiply(decoder: &mut Decoder) -> Decoded {
    decoder.ignore(&["sync", "row", "col"]);
    let [m, n, k] = decoder.modifier(shape).ok_or_else(|| decoder.unknown())?;
    let kind = decoder.one_of(&["kind::f8f6f4", "kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"]);
    let (sum_type, a_type, b_type) = (decoder.ty()?, decoder.ty()?, decoder.ty()?);
    let [a_packing, b_packing] = [Packing::dense(a_type)?, Packing::dense(b_type)?]
        .map(|packing| if kind.is_some_and(|kind| kind.ends_with("f8f6f4")) { packing.in_bytes() } else { packing });
    let words = k / a_packing.per_word();
    let fits = n == 8 && matches!((m, words), (8, 4) | (16, 4 | 8)) && a_packing.bits == b_packing.bits;
    let fits = fits && words * a_packing.per_word() == k && are_partners(a_type, b_type, kind);
    ensure!(fits && (m == 16 || sum_type == Type::S32) && decoder.ty()? == sum_type, "{}", decoder.unknown());
    match (kind, a_type.format()) {
        (Some(_), _) => decoder.specific_to(120..130)?,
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
    let scales = kind.filter(|kind| kind.contains("mx")).map(|kind| block_scales(kind, decoder)).transpose()?;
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

/// Whether one instruction multiplies these two types.
fn are_partners(a: Type, b: Type, kind: Option<&str>) -> bool {
    let formats = [a.format(), b.format()];
    let all_in = |allowed: &[Format]| formats.iter().all(|format| format.is_some_and(|own| allowed.contains(&own)));
    match kind {
        Some("kind::mxf4" | "kind::mxf4nvf4") => all_in(&[Format::E2m1]),
        Some(_) => all_in(&[Format::E4m3, Format::E5m2, Format::E2m1]),
        None if formats == [None; 2] => a.bits <= 8,
        None => all_in(&[Format::F16]) || all_in(&[Format::Bf16]) || all_in(&[Format::E4m3, Format::E5m2]),
    }
}

/// The scales of one operand of a block-scaled MMA.
struct Scales {
    word: Register,
    /// Which byte and which thread of a quad supply them.
    selectors: Vec<Register>,
    per_row: usize,
    values: &'static [f32],
}

fn block_scales(kind: &str, decoder: &mut Decoder) -> Result<[Scales; 2], Fault> {
    decoder.choice(&["block_scale"])?;
    let per_row = scales_per_row(kind, decoder)?;
    let format = if decoder.choice(&["ue8m0", "ue4m3"])? == "ue8m0" { Format::Ue8m0 } else { Format::Ue4m3 };
    let values = scale_values(format, per_row)?;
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
        let words = context.warp.registers.words(self.word);
        panel.scale(self.per_row, |x, block| {
            self.values[usize::from(words[supplier(x, thread)].to_le_bytes()[byte + block])]
        });
        Ok(())
    }
}
