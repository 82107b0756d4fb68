//! The Rust type of each element type.

use super::{F8E4M3, F8E5M2, bf16, f16};
use warploom_types::{Element, Literal};

/// A Rust type that a tensor can hold. 4-bit values travel packed in `u8`.
pub trait ElementType: Copy + 'static {
    const ELEMENT: Element;

    fn to_literal(self) -> Literal;

    fn from_literal(bits: Literal) -> Self;
}

/// A block scale: 2 to the power of this number less 127.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct E8M0(pub u8);

macro_rules! element_types {
    ($($type:ty: $element:ident as $bits:ty, $to_bits:expr, $from_bits:expr;)*) => {$(
        impl ElementType for $type {
            const ELEMENT: Element = Element::$element;

            fn to_literal(self) -> Literal {
                let bits: $bits = $to_bits(self);
                Literal(bits.into())
            }

            fn from_literal(bits: Literal) -> Self {
                $from_bits(bits.0 as $bits)
            }
        }
    )*};
}

element_types! {
    bool: Bool as u8, u8::from, |bits| bits != 0;
    i8: I8 as u8, i8::cast_unsigned, u8::cast_signed;
    u8: U8 as u8, u8::from, u8::from;
    i32: I32 as u32, i32::cast_unsigned, u32::cast_signed;
    u32: U32 as u32, u32::from, u32::from;
    i64: I64 as u64, i64::cast_unsigned, u64::cast_signed;
    F8E4M3: E4m3 as u8, |value: Self| value.to_bits(), F8E4M3::from_bits;
    F8E5M2: E5m2 as u8, |value: Self| value.to_bits(), F8E5M2::from_bits;
    E8M0: E8m0 as u8, |value: Self| value.0, E8M0;
    f16: F16 as u16, f16::to_bits, f16::from_bits;
    bf16: Bf16 as u16, bf16::to_bits, bf16::from_bits;
    f32: F32 as u32, f32::to_bits, f32::from_bits;
}
