//! Moves of small matrices by a whole warp: `ldmatrix`, `stmatrix` and `movmatrix`.

use super::matrix::whole_warp;
use super::memory::space;
use super::{Decoded, effect};
use crate::decoder::Decoder;
use crate::error::{Fault, ensure};
use crate::machine::{ALL_LANES, Space};
use std::array::from_fn;

/// What memory holds of a matrix: rows of 16 bytes, of which eight make up a register.
struct Form {
    registers: usize,
    /// For each byte of each register of each lane, its place among the rows. None keeps their order.
    order: Option<Vec<u16>>,
    /// Whether each row has 16 values of 4 bits, and then padding.
    has_nibbles: bool,
}

/// Byte `byte` of a lane's register of a transposed 8 by 8 matrix of 16-bit elements.
fn transposed_halves(register: usize, lane: usize, byte: usize) -> (usize, usize) {
    (8 * register + 2 * (lane % 4) + byte / 2, 2 * (lane / 4) + byte % 2)
}

impl Form {
    fn decode(loads: bool, decoder: &mut Decoder) -> Result<Form, Fault> {
        decoder.since(if loads { 75 } else { 90 })?;
        decoder.ignore(&["sync"]);
        let count = [("x1", 1), ("x2", 2), ("x4", 4)].into_iter().find(|(name, _)| decoder.flag(name));
        let count = count.ok_or_else(|| decoder.unknown())?.1;
        let (shape, transposed) = (decoder.choice(&["m8n8", "m16n16", "m8n16", "m16n8"])?, decoder.flag("trans"));
        let ty = decoder.choice(&["b16", "b8", "b8x16"])?;
        let has_nibbles = ty == "b8x16" && decoder.choice(&["b4x16_p64"]).map(|_| true)?;
        if ty != "b16" {
            decoder.specific_to(100..130)?;
        }
        /// The row and the column of a byte of a lane's register.
        type Place = fn(usize, usize, usize) -> (usize, usize);
        let place: Option<Place> = match (shape, ty, transposed, loads) {
            ("m8n8", "b16", false, _) | ("m8n16", "b8x16", false, true) => None,
            ("m8n8", "b16", true, _) => Some(transposed_halves),
            ("m16n16", "b8" | "b8x16", true, true) if count < 4 => {
                Some(|register, lane, byte| (register / 2 * 16 + 4 * (lane % 4) + byte, lane / 4 + register % 2 * 8))
            }
            ("m16n8", "b8", true, false) => {
                Some(|register, lane, byte| (8 * register + 2 * (lane % 4) + byte % 2, lane / 4 + byte / 2 * 8))
            }
            _ => return Err(decoder.unknown()),
        };
        let registers = if shape == "m16n16" { 2 * count } else { count };
        let order = place.map(|place| {
            let places = (0..128 * registers).map(|index| place(index / 128, index / 4 % 32, index % 4));
            places.map(|(row, column)| (16 * row + column) as u16).collect()
        });
        Ok(Form { registers, order, has_nibbles })
    }
}

pub fn load(decoder: &mut Decoder) -> Decoded {
    let (form, space) = (Form::decode(true, decoder)?, space(decoder));
    let (registers, address) = (decoder.destination_vector(form.registers)?, decoder.address()?);
    let checks_every_lane = decoder.architecture.capability < 80;
    effect(move |context| {
        whole_warp(context)?;
        let (count, rank, mut offsets) = (8 * form.registers, context.warp.rank, [0; 32]);
        for (lane, offset) in offsets.iter_mut().enumerate().take(if checks_every_lane { 32 } else { count }) {
            let (owner, start) = context.locate_shared(space, address, lane)?;
            ensure!(owner == rank, "ldmatrix cannot read a peer's shared memory");
            *offset = start;
        }
        let (stamp, (shared, knowledge), mut rows) = (context.now(ALL_LANES), context.shared(rank), [[0; 16]; 32]);
        offsets[count..].iter().filter(|_| checks_every_lane).try_for_each(|&offset| shared.check_piece(offset))?;
        for (row, piece) in rows.iter_mut().zip(shared.read_pieces(&offsets[..count], stamp, knowledge)?) {
            *row = if form.has_nibbles { from_fn(|index| piece[index / 2] >> (index % 2 * 4) & 15) } else { *piece };
        }
        let mut bytes = rows;
        for (byte, &place) in bytes.as_flattened_mut().iter_mut().zip(form.order.as_deref().unwrap_or_default()) {
            *byte = rows.as_flattened()[usize::from(place) % 512];
        }
        for (&register, words) in registers.iter().zip(bytes.as_flattened().as_chunks().0.as_chunks::<32>().0) {
            context.warp.registers.set_words(register, ALL_LANES, &words.map(u32::from_le_bytes));
        }
        Ok(())
    })
}

pub fn store(decoder: &mut Decoder) -> Decoded {
    let (form, space) = (Form::decode(false, decoder)?, space(decoder));
    ensure!(matches!(space, Space::Shared | Space::Generic), "{}", decoder.unknown());
    let (address, registers) = (decoder.address()?, decoder.source_vector(form.registers)?);
    effect(move |context| {
        whole_warp(context)?;
        let mut bytes = [0; 512];
        for (&register, words) in registers.iter().zip(bytes.as_chunks_mut().0.as_chunks_mut().0) {
            *words = context.warp.registers.words(register).map(u32::to_le_bytes);
        }
        let mut rows = bytes;
        for (&byte, &place) in bytes.iter().zip(form.order.as_deref().unwrap_or_default()) {
            rows[usize::from(place) % 512] = byte;
        }
        for (lane, row) in rows.chunks(16).enumerate().take(8 * form.registers) {
            context.store(context.locate(space, address, lane)?, ALL_LANES, row)?;
        }
        Ok(())
    })
}

/// `movmatrix`
pub fn transpose(decoder: &mut Decoder) -> Decoded {
    decoder.since(75)?;
    decoder.ignore(&["sync", "m8n8", "trans", "b16"]);
    let (destination, source) = (decoder.destination()?, decoder.source()?);
    effect(move |context| {
        whole_warp(context)?;
        let rows = context.warp.registers.words(source).map(u32::to_le_bytes);
        let byte = |(row, column): (usize, usize)| rows.as_flattened()[16 * row + column];
        let words = from_fn(|lane| u32::from_le_bytes(from_fn(|index| byte(transposed_halves(0, lane, index)))));
        context.warp.registers.set_words(destination, ALL_LANES, &words);
        Ok(())
    })
}
