//! PTX's types, and the floating-point formats among them.

use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    /// Of the whole value, so 32 for `f16x2` and 1 for `pred`.
    pub bits: u32,
    pub class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Also untyped bits and predicates.
    Unsigned,
    Signed,
    /// One value or a packed pair.
    Float(Format),
}

impl Type {
    pub const F16: Type = Type::float(Format::F16);
    pub const F32: Type = Type::float(Format::F32);
    pub const S32: Type = Type { bits: 32, class: Class::Signed };

    pub const fn float(format: Format) -> Type {
        Type { bits: format.bits(), class: Class::Float(format) }
    }

    pub fn from_name(name: &str) -> Option<Type> {
        let (single, count) = name.strip_suffix("x2").map_or((name, 1), |single| (single, 2));
        if let Some(format) = Format::from_name(single) {
            return Some(Type { bits: count * format.bits(), class: Class::Float(format) });
        }
        let (class, bits) = match name.split_at_checked(1)? {
            ("p", "red") => (Class::Unsigned, "1"),
            ("b" | "u", bits @ ("4" | "8" | "16" | "32" | "64")) => (Class::Unsigned, bits),
            ("s", bits @ ("4" | "8" | "16" | "32" | "64")) => (Class::Signed, bits),
            _ => return None,
        };
        Some(Type { bits: bits.parse().ok()?, class })
    }

    pub fn format(self) -> Option<Format> {
        match self.class {
            Class::Float(format) => Some(format),
            _ => None,
        }
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    /// Widens the low bits of a register to 64, by the type's sign.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let unused = 64 - self.bits;
        if self.is_signed() { ((value << unused) as i64 >> unused) as u64 } else { value << unused >> unused }
    }

    /// The integer that the low bits of a register stand for.
    #[inline]
    pub fn integer(self, value: u64) -> i128 {
        if self.is_signed() { (self.extend(value) as i64).into() } else { self.extend(value).into() }
    }

    /// The nearest value that an integer type can hold.
    pub fn saturate(self, value: i128) -> u64 {
        let limit = 1i128 << (self.bits - u32::from(self.is_signed()));
        value.clamp(if self.is_signed() { -limit } else { 0 }, limit - 1) as u64
    }

    /// The value of every code of a type of at most 16 bits.
    pub fn values(self) -> &'static [f32] {
        static TABLES: [[OnceLock<Vec<f32>>; 17]; 10] = [const { [const { OnceLock::new() }; 17] }; 10];
        let row = self.format().map_or(usize::from(self.is_signed()), |format| 2 + format as usize);
        let value = |code| self.format().map_or_else(|| self.integer(code) as f32, |format| format.decode(code) as f32);
        TABLES[row][self.bits as usize].get_or_init(|| (0..1 << self.bits).map(value).collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F32,
    F16,
    Bf16,
    E4m3,
    E5m2,
    E2m1,
    Ue4m3,
    Ue8m0,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }
}

impl Format {
    fn from_name(name: &str) -> Option<Format> {
        Some(match name {
            "f32" => Format::F32,
            "f16" => Format::F16,
            "bf16" => Format::Bf16,
            "e4m3" => Format::E4m3,
            "e5m2" => Format::E5m2,
            "e2m1" => Format::E2m1,
            "ue4m3" => Format::Ue4m3,
            "ue8m0" => Format::Ue8m0,
            _ => return None,
        })
    }

    /// Exponent bits, mantissa bits and the code of the largest finite value.
    const fn fields(self) -> (u32, u32, u64) {
        match self {
            Format::F32 => (8, 23, 0x7f7f_ffff),
            Format::F16 => (5, 10, 0x7bff),
            Format::Bf16 => (8, 7, 0x7f7f),
            Format::E4m3 | Format::Ue4m3 => (4, 3, 0x7e),
            Format::E5m2 => (5, 2, 0x7b),
            Format::E2m1 => (2, 1, 0x7),
            Format::Ue8m0 => (8, 0, 0xfe),
        }
    }

    pub const fn bits(self) -> u32 {
        let (exponent_bits, mantissa_bits, _) = self.fields();
        (exponent_bits + mantissa_bits).next_power_of_two()
    }

    fn bias(self) -> i32 {
        (1 << (self.fields().0 - 1)) - 1
    }

    fn sign_bit(self) -> u64 {
        if matches!(self, Format::Ue4m3 | Format::Ue8m0) { 0 } else { 1 << (self.bits() - 1) }
    }

    pub fn smallest_normal(self) -> f64 {
        power_of_two(1 - self.bias())
    }

    /// Reads the low bits of `code`.
    #[inline(always)]
    pub fn decode(self, code: u64) -> f64 {
        if self == Format::F32 { f32::from_bits(code as u32).into() } else { self.decode_narrow(code) }
    }

    fn decode_narrow(self, code: u64) -> f64 {
        let (exponent_bits, mantissa_bits, largest) = self.fields();
        let magnitude = code & ((1 << (exponent_bits + mantissa_bits)) - 1);
        let (exponent, mantissa) = ((magnitude >> mantissa_bits) as i32, magnitude & ((1 << mantissa_bits) - 1));
        let value = if magnitude > largest {
            if mantissa == 0 && self != Format::Ue8m0 { f64::INFINITY } else { f64::NAN }
        } else if exponent == 0 && self != Format::Ue8m0 {
            mantissa as f64 * power_of_two(1 - self.bias() - mantissa_bits as i32)
        } else {
            (mantissa + (1 << mantissa_bits)) as f64 * power_of_two(exponent - self.bias() - mantissa_bits as i32)
        };
        if code & self.sign_bit() != 0 { -value } else { value }
    }

    /// Rounds to the format. With `finite`, what is too large becomes the largest finite value.
    #[inline(always)]
    pub fn encode(self, value: f64, rounding: Rounding, finite: bool) -> u64 {
        let (exponent_bits, mantissa_bits, largest) = self.fields();
        if value.is_nan() {
            return (1 << (exponent_bits + mantissa_bits)) - 1;
        }
        let negative = value.is_sign_negative();
        let sign = if negative { self.sign_bit() } else { 0 };
        if value.is_infinite() {
            return sign | (largest + u64::from(!finite));
        }
        let lowest = i32::from(self != Format::Ue8m0) - self.bias();
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(lowest, 200);
        let steps = value.abs() * power_of_two(mantissa_bits as i32 - exponent);
        let whole = steps.min(1e9) as i64;
        let rest = steps - whole as f64;
        let outward = rounding == if negative { Rounding::Down } else { Rounding::Up };
        let nearest = rounding == Rounding::Nearest;
        let up = (outward & (rest > 0.0)) | (nearest & ((rest > 0.5) | ((rest == 0.5) & (whole & 1 == 1))));
        let code = (i64::from(exponent + self.bias() - 1) << mantissa_bits) + whole + i64::from(up);
        sign | (code.max(0) as u64).min(largest + u64::from(!finite && (outward || nearest)))
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// `a + b` with an odd last bit if it is inexact, so that rounding it again to a narrower format rounds only once.
pub fn sum_to_odd(a: f64, b: f64) -> f64 {
    let sum = a + b;
    let part_of_b = sum - a;
    let lost = (a - (sum - part_of_b)) + (b - part_of_b);
    match sum.is_finite() && lost != 0.0 && sum.to_bits() & 1 == 0 {
        true if lost > 0.0 => sum.next_up(),
        true => sum.next_down(),
        false => sum,
    }
}
