//! Layouts in the notation of CUTLASS, which publishes one for each operand of each matrix instruction.

/// Pairs of an extent and a stride. An index is cut into digits by the extents, lowest first.
pub type Modes = &'static [(usize, usize)];

pub fn offset(modes: Modes, mut index: usize) -> usize {
    let mut total = 0;
    for (extent, stride) in modes {
        total += index % extent * stride;
        index /= extent;
    }
    total
}

/// Where each value of each thread lies.
#[derive(Clone, Copy)]
pub struct Layout(pub Modes, pub Modes);

impl Layout {
    pub fn at(self, thread: usize, value: usize) -> usize {
        offset(self.0, thread) + offset(self.1, value)
    }
}

/// Fields of `bits` bits, the first lowest.
pub fn word(bits: usize, field: impl Fn(usize) -> u32) -> u32 {
    (0..32 / bits).fold(0, |word, index| word | (field(index) & u32::MAX >> (32 - bits)) << (index * bits))
}

/// A number below `limit` that looks random, and is the same for the same keys.
pub fn scramble(keys: [usize; 3], limit: usize) -> usize {
    fastrand::Rng::with_seed((keys[0] << 40 | keys[1] << 20 | keys[2]) as u64).usize(..limit)
}

/// The ISA's table of e2m1.
pub fn e2m1(code: u32) -> f32 {
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code as usize & 7] * if code & 8 == 0 { 1.0 } else { -1.0 }
}

/// The code and the value of one of the elements of a type, of those whose products sum exactly.
pub fn sample(ty: &str, keys: [usize; 3]) -> (u32, f32) {
    let (small, byte) = (scramble(keys, 7) as f32 - 3.0, scramble(keys, 256) as u8);
    match ty {
        "f16" => (half::f16::from_f32(small).to_bits().into(), small),
        "bf16" => (half::bf16::from_f32(small).to_bits().into(), small),
        "e4m3" => (float8::F8E4M3::from_f32(small).to_bits().into(), small),
        "e5m2" => (float8::F8E5M2::from_f32(small).to_bits().into(), small),
        "e2m1" => ((byte & 15).into(), e2m1(byte.into())),
        "s8" => (byte.into(), byte.cast_signed().into()),
        "u8" => (byte.into(), byte.into()),
        "s4" => ((byte >> 4).into(), (byte.cast_signed() >> 4).into()),
        "u4" => ((byte >> 4).into(), (byte >> 4).into()),
        "ue8m0" => (126 + u32::from(byte % 4), [0.5, 1.0, 2.0, 4.0][usize::from(byte % 4)]),
        "ue4m3" => (0x38 + 4 * u32::from(byte % 4), [1.0, 1.5, 2.0, 3.0][usize::from(byte % 4)]),
        _ => panic!("there is no type {ty}"),
    }
}
